"""Reads a provider's reply from its bytes, as they pass on their way to the client."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from provenance_es.calls.failures import failure
from provenance_es.calls.reply import Reply, found
from provenance_es.calls.responses import READERS
from provenance_es.calls.streams import Stream
from provenance_es.errors import InvalidMessageError
from provenance_es.gateway.dialects import Dialect

_LINE_END = re.compile(rb"\r\n?|\n")


class Listener:
    """It holds a whole reply's bytes, and of a stream of server-sent events only what they add up to."""

    def __init__(self, dialect: Dialect, status: int, has_events: bool) -> None:
        self._dialect, self._status, self._has_events = dialect, status, has_events
        self._stream, self._unread, self._data = Stream(dialect.format), bytearray(), list[bytes]()
        self._after_return = False
        self.ended = False

    def hear(self, chunk: bytes) -> None:
        """Sets `ended` at the event after which a client may send its next request."""
        if not self._has_events:
            self._unread += chunk
            return
        # A chunk may end between the two bytes of a line's end.
        *lines, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r")
        if lines:
            lines[0], self._unread = bytes(self._unread) + lines[0], bytearray()
        self._unread += rest
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif not line and self._data:
                data, self._data = b"\n".join(self._data), []
                self._add(data)
                self.ended |= self._dialect.is_last(data)

    def end(self) -> None:
        """The provider has sent all that it will."""
        self.hear(b"\n\n")
        self.ended = True

    def _add(self, chunk: object) -> None:
        """An event that is not of the format, such as a server's keep-alive, is the client's business."""
        with suppress(InvalidMessageError):
            self._stream.add(chunk)

    def reply(self) -> Reply:
        """As far as it has got. One that cannot be read is recorded as such, and is read from the next request."""
        if not (self._has_events or self.ended):
            return Reply(outcome="cut-off")
        try:
            reply = self._stream.reply() if self._has_events else self._whole()
        except InvalidMessageError:
            reply = None
        return reply or Reply(stop="unreadable", status=self._status)

    def _whole(self) -> Reply | None:
        try:
            body = json.loads(self._unread)
        except (ValueError, RecursionError):
            body = self._unread[:4000].decode(errors="replace")
        if self._status >= 400 or (isinstance(body, dict) and body.get("error")):
            return failure(body[0] if isinstance(body, list) and body else body, self._status)
        if found(body, "object") == "response.compaction":
            # Its output is no reply, but the history to go on from.
            report = READERS["openai-responses"]({**body, "object": "response", "output": []})
            return report and replace(report, messages=(), unfinished=[body])
        if not isinstance(body, list):
            return READERS[self._dialect.format](body)
        # Unless it is asked for events, Gemini streams one JSON array.
        for chunk in body:
            self._add(chunk)
        return self._stream.reply()
