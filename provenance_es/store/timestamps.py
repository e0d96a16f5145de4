"""An anchor that has an RFC 3161 authority date each checkpoint. It needs the extra `timestamps`."""

from datetime import datetime
from os import PathLike
from pathlib import Path

from provenance_es.errors import AnchorError, InputError, missing_extra
from provenance_es.record.note import Checkpoint
from provenance_es.store.anchors import FolderAnchor
from provenance_es.store.files import make_folder, publish

_LONGEST_REPLY = 2**20
# The tag of that field of SignedData, in RFC 5652.
_CERTIFICATES = 0xA0


def _elements(der: bytes) -> list[bytes]:
    """The elements inside a DER element, each with its tag and length."""

    def span(at: int) -> tuple[int, int]:
        length = der[at + 1]
        start = at + 2 + (length & 0x7F if length > 0x7F else 0)
        return start, start + (int.from_bytes(der[at + 2 : start]) if length > 0x7F else length)

    found, (at, end) = [], span(0)
    while at < end:
        found.append(der[at : (at := span(at)[1])])
    return found


def _with_sorted_certificates(reply: bytes) -> bytes:
    """Many authorities send their certificates in chain order, and the client takes only DER's, which is sorted.

    No signature covers that order. A reply of another shape is left for the client to refuse.
    """
    try:
        token = _elements(reply)[1]
        signed_data = _elements(_elements(token)[1])[0]
        certificates = next(_elements(field) for field in _elements(signed_data) if field[0] == _CERTIFICATES)
    except (IndexError, StopIteration):
        return reply
    return reply.replace(b"".join(certificates), b"".join(sorted(certificates)), 1)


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
            raise InputError(missing_extra("timestamps need an extra", "timestamps")) from None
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
        make_folder(self.folder)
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
            response = decode_timestamp_response(_with_sorted_certificates(reply))
            self._verifier.verify_message(response, str(checkpoint).encode())
        except (ValueError, VerificationError) as error:
            raise AnchorError(f"the timestamp of checkpoint {checkpoint.size} does not hold: {error}") from None
        return response.tst_info.gen_time
