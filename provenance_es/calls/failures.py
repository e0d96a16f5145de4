"""Reads why a call failed. An error's words may quote the user or a credential, so only codes and numbers are kept."""

import re
from dataclasses import replace
from typing import Any

from provenance_es.calls.reply import Reply, found

_MOST_READ = 4000
_TOO_LONG = re.compile(
    r"context[ _-]?(length|window|size|limit)?[ _-]?(exceeded|overflow)|maximum (context|prompt|model) length"
    r"|(prompt|input|request|messages?|conversation|context)( is| was| are)?[ _]too[ _](long|large)|^too[ _-]long$"
    r"|exceed(s|ed)? (the |this |your )?(model's |available |maximum |max )*(context|token limit|number of tokens)"
    r"|input (token count|tokens?|length).{0,40}exceed|too many (input|prompt) tokens|too large for model"
    r"|reduce the length of the (messages|prompt)",
    re.IGNORECASE,
)
_COUNT = r"(\d[\d,]{0,12})"
_LIMIT = re.compile(
    rf"(?:(?:context|prompt|model) (?:length|size|window)(?: is| of)?|tokens allowed|limit of|tokens >) \(?{_COUNT}"
)
_SIZE = re.compile(
    rf"(?:resulted in|requested(?: about)?|too long:|token count|contains|request has|request) \(?{_COUNT}"
)
_STATUS = ("status_code", "status", "code", "error.code", "response.status_code")
_CODES = ("code", "error.code", "body.error.code", "body.code", "response.Error.Code", "Error.Code", "error.status")
_KINDS = ("body.error.type", "error.type", "body.type", "status", "__type")


def failure(error: Any, status: int | None = None) -> Reply:
    """Takes an exception, a provider's error body, or its message. Frameworks wrap errors, so causes are read too."""
    chain = [error]
    while len(chain) < 5 and (cause := getattr(chain[-1], "__cause__", None)):
        chain.append(cause)

    def first(kind: type, *paths: str) -> Any:
        values = (found(each, path) for each in chain for path in paths)
        return next((value for value in values if isinstance(value, kind)), None)

    status = status or first(int, *_STATUS, "response.ResponseMetadata.HTTPStatusCode")
    kind = type(error).__name__ if isinstance(error, BaseException) else None
    code = first(str, *_CODES, *_KINDS) or kind
    said = "\n".join(filter(None, [*(str(each)[:_MOST_READ] for each in chain), code, kind]))
    # A rate limit's error speaks of tokens too, but calls for no smaller view.
    is_throttled = status == 429 or "throttl" in str(code).lower()
    if is_throttled or not (status == 413 or _TOO_LONG.search(said)):
        is_cancelled = isinstance(error, BaseException) and not isinstance(error, Exception)
        return Reply(stop=code, outcome="cut-off" if is_cancelled else "error", status=status)
    size, limit = (int(m[1].replace(",", "")) if (m := pattern.search(said)) else None for pattern in (_SIZE, _LIMIT))
    return Reply(input_tokens=size, stop=code, outcome="too-long", status=status, limit=limit)


def interrupted(partial: Reply, said: list[Any], error: BaseException | None) -> Reply:
    """The report of a stream that ended early. The framework drops what was `said`, so that is kept as unfinished."""
    why = failure(error) if error else Reply(outcome="cut-off")
    outcome = "cut-off" if said and why.outcome == "error" else why.outcome
    ending: dict[str, Any] = {"outcome": outcome, "stop": why.stop, "status": why.status, "limit": why.limit}
    return replace(partial, messages=(), unfinished=[*partial.unfinished, *said], **ending)
