"""Whose a request is, and what its headers say of its conversation."""

import hashlib
import hmac
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.requests import Request

from provenance_es import jsontext
from provenance_es.errors import InputError
from provenance_es.gateway import clients, dialects
from provenance_es.gateway.identity import identity_of
from provenance_es.gateway.options import Options
from provenance_es.gateway.refusals import RefusalError
from provenance_es.writer.tags import pairs_of

# How the names of the gateway's own headers and tags start. Those headers are not sent to the provider.
OUR_HEADERS, OUR_TAGS = "x-provenance-", "gateway."
LOOPBACK = re.compile(r"localhost|127(\.\d{1,3}){3}|::1")
_LOCAL_PAGE = re.compile(rf"https?://\[?({LOOPBACK.pattern})\]?(:\d+)?")
_TOKEN_LINE = re.compile(r"([\w-]{1,32})[ \t]*[ \t=][ \t]*([!-~]{16,})", re.ASCII)
_NAME = re.compile(r"[ -~]{1,128}")


class Caller(NamedTuple):
    """`owner` ends the id of each of the caller's windows. `conversation` is the name that the request gave, if any."""

    owner: str
    conversation: str | None
    tags: dict[str, str]


def digest(key: bytes, *values: object) -> str:
    """A name for some values that tells nothing of them without the ledger's keys."""
    return hmac.digest(key, jsontext.utf8(jsontext.canonical(["gateway", *values])), "sha256")[:12].hex()


def read_tokens(file: Path) -> dict[bytes, str]:
    """Each caller's name by the SHA-256 of its token. A caller may have several, while one replaces another."""
    callers: dict[bytes, str] = {}
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            if not (named := _TOKEN_LINE.fullmatch(line.strip())):
                raise InputError(
                    f"{file}, line {number}: expected a caller's name of up to 32 letters, digits, '-' or '_', then a "
                    "space and a token of at least 16 characters, in UTF-8"
                )
            if callers.setdefault(_hashed(named[2]), named[1]) != named[1]:
                raise InputError(f"{file}, line {number}: another caller has the same token: give each its own")
    if not callers:
        raise InputError(f"{file} holds no token: write a caller's name and its token on each line")
    return callers


def _hashed(token: str) -> bytes:
    return hashlib.sha256(jsontext.utf8(token)).digest()


def admit(request: Request, options: Options) -> str | None:
    """Refuses a request that may not use the gateway. Gives the caller that its token names, if there are tokens."""
    headers = request.headers
    if options.callers:
        if not (name := options.callers.get(_hashed(headers.get(OUR_HEADERS + "token", "")))):
            raise RefusalError(
                401, "invalid_token", "X-Provenance-Token is missing or wrong: give one of the gateway's tokens"
            )
        return name
    # Any web page can make a browser on this machine post to loopback.
    origin = headers.get("origin", "")
    if origin == "null" or (origin.startswith("http") and not _LOCAL_PAGE.fullmatch(origin)):
        raise RefusalError(403, "foreign_origin", "a web page may call the gateway only with one of its tokens")
    return None


def caller_of(request: Request, admitted: str | None, options: Options, key: bytes, body: dict[str, Any]) -> Caller:
    """A client's own id for a conversation was not chosen to be public, so one that is no plain word is hashed."""
    owner = admitted or digest(key, identity_of(request, dialects.prefix_of(request.scope["path"]), body))
    name = request.headers.get(OUR_HEADERS + "window")
    if name is not None and not _NAME.fullmatch(name):
        raise InputError("X-Provenance-Window must be 1 to 128 ASCII characters")
    if name is None and (own := clients.conversation(request.headers)):
        name = own if re.fullmatch(r"[\w-]{1,64}", own, re.ASCII) else digest(key, owner, own)
    return Caller(owner, name and name.removesuffix(f"@{owner}"), _tags(request) | options.tags)


def _tags(request: Request) -> dict[str, str]:
    """A header's bytes are Latin-1 to the server, and UTF-8 to whoever wrote them."""
    lines = (line.encode("latin-1").decode(errors="replace") for line in request.headers.getlist(OUR_HEADERS + "tags"))
    pairs = [pair.partition("=") for line in lines for pair in line.split(",") if pair.strip()]
    tags = {unquote(name).strip(): unquote(value) for name, _, value in pairs}
    if len(tags) < len(pairs) or not all(sign for _, sign, _ in pairs):
        raise InputError("X-Provenance-Tags takes each name once, with a value, as in: customer=c1, tenant=t7")
    return checked(tags)


def checked(tags: dict[str, str]) -> dict[str, str]:
    pairs = pairs_of(tags)
    if any(name.startswith(OUR_TAGS) for name, _ in pairs):
        raise InputError(f"tags that start with {OUR_TAGS!r} are the gateway's own: choose another name")
    return dict(pairs)
