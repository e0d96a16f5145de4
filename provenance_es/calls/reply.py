"""What came of one call of a model, in the same terms for every provider."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from provenance_es.domain.events import Ending

_ENDINGS: dict[Ending, str] = {
    "tool-call": "tool_calls tool_call tool_use function_call",
    "length": "length max_tokens max_output_tokens model_context_window_exceeded",
    "filtered": "content_filter content_filtered refusal guardrail_intervened safety recitation blocklist spii "
    "prohibited_content image_safety",
    "cut-off": "cancelled in_progress queued",
    "error": "error failed malformed_function_call malformed_model_output malformed_tool_use",
}
_BY_STOP = {stop: ending for ending, stops in _ENDINGS.items() for stop in stops.split()}


@dataclass(frozen=True)
class Reply:
    """A model's `messages` with what its provider reported. `Window.append` takes one in place of a response.

    `input_tokens` counts the whole request, with its `cached_tokens`. It is `cumulative` if the provider ran tools
    of its own and added up each pass. `stop` is the provider's word for why the reply ended, or its code for an
    error, and `outcome` follows from it unless it is given. An error has an HTTP `status`, and may state a `limit`.
    `unfinished` holds parts of a cut-off reply that no provider takes back: they are kept, and never sent.

    For a call that is read from a log, `source` names the kind of log, whose claims all of this is, and `at` is
    its time for the call.
    """

    messages: Sequence[Any] = ()
    model: str | None = None
    response_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cumulative: bool = False
    stop: str | None = None
    outcome: Ending | None = None
    status: int | None = None
    limit: int | None = None
    unfinished: Sequence[Any] = ()
    source: str | None = None
    at: datetime | None = None

    @property
    def ending(self) -> Ending:
        return self.outcome or _BY_STOP.get(str(self.stop).lower(), "complete")

    def calling(self, has_calls: bool) -> "Reply":
        """Some providers give the same stop reason whether or not the reply calls a tool."""
        return replace(self, outcome="tool-call") if has_calls and self.ending == "complete" else self


def found(value: Any, *paths: str) -> Any:
    """What stands at the first of some dotted paths that has anything, in dicts, lists and an SDK's objects alike."""
    for path in paths:
        here = value
        for step in path.split("."):
            if isinstance(here, dict):
                here = here.get(step)
            elif isinstance(here, list | tuple):
                here = here[0] if here and step == "0" else None
            else:
                here = getattr(here, step, None)
            if here is None:
                break
        else:
            return here
    return None
