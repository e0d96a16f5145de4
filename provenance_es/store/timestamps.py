"""An anchor that has an RFC 3161 authority date each checkpoint. It needs the extra `timestamps`."""

from datetime import datetime
from os import PathLike
from pathlib import Path

from provenance_es.errors import AnchorError, InputError
from provenance_es.record.note import Checkpoint
from provenance_es.store.anchors import FolderAnchor
from provenance_es.store.files import publish

_LONGEST_REPLY = 2**20


class TimestampAnchor(FolderAnchor):
    """Keeps every checkpoint in a folder, with the authority's reply beside it as `checkpoint-N.tsr`.

    `roots` is a PEM file of the certificates to trust. Only a checkpoint's hash is sent to `url`.
    """

    keeps_all = True

    def __init__(self, folder: str | PathLike[str], url: str, roots: str | PathLike[str], timeout: float = 10) -> None:
        super().__init__(folder)
        try:
            from cryptography import x509
            from rfc3161_client import VerifierBuilder
        except ImportError:
            raise InputError("timestamps need an extra: pip install 'provenance-es[timestamps]'") from None
        if not url.startswith(("http://", "https://")):
            raise InputError("the address of a timestamp authority starts with http:// or https://")
        try:
            certificates = x509.load_pem_x509_certificates(Path(roots).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read PEM certificates from {roots}: {error}") from None
        self._url, self._timeout = url, timeout
        self._verifier = VerifierBuilder(roots=certificates).build()

    def put(self, checkpoint: Checkpoint) -> None:
        from urllib.request import Request, urlopen

        from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

        query = TimestampRequestBuilder().data(str(checkpoint).encode()).hash_algorithm(HashAlgorithm.SHA256).build()
        request = Request(self._url, query.as_bytes(), {"Content-Type": "application/timestamp-query"})
        with urlopen(request, timeout=self._timeout) as response:
            reply = response.read(_LONGEST_REPLY)
        self._checked(reply, checkpoint)
        self.folder.mkdir(parents=True, exist_ok=True)
        publish(self.path(checkpoint).with_suffix(".tsr"), reply, 0o644)
        super().put(checkpoint)

    def latest(self) -> Checkpoint | None:
        if checkpoint := super().latest():
            self.time(checkpoint)
        return checkpoint

    def time(self, checkpoint: Checkpoint) -> datetime:
        """When, at the latest, a checkpoint that is kept here existed. It contacts nobody."""
        try:
            return self._checked(self.path(checkpoint).with_suffix(".tsr").read_bytes(), checkpoint)
        except OSError as error:
            raise AnchorError(f"checkpoint {checkpoint.size} has no timestamp: {error}") from None

    def _checked(self, reply: bytes, checkpoint: Checkpoint) -> datetime:
        from rfc3161_client import VerificationError, decode_timestamp_response

        try:
            response = decode_timestamp_response(reply)
            self._verifier.verify_message(response, str(checkpoint).encode())
        except (ValueError, VerificationError) as error:
            raise AnchorError(f"the timestamp of checkpoint {checkpoint.size} does not hold: {error}") from None
        return response.tst_info.gen_time
