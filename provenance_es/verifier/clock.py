"""Notices a writer's clock that stepped back. Order rests on the chain alone, so this is a note and no finding."""


class Clock:
    def __init__(self) -> None:
        self._last: int | None = None
        # The event before which the clock stepped back, and by how many microseconds.
        self._steps: list[tuple[int, int]] = []

    def read(self, version: int, at: int) -> None:
        if self._last is not None and at < self._last:
            self._steps.append((version, self._last - at))
        self._last = at

    def notes(self, chain: str) -> list[str]:
        if not self._steps:
            return []
        version, size = max(self._steps, key=lambda step: step[1])
        seconds = f"{size // 10**6:,}.{size % 10**6:06}".rstrip("0").rstrip(".")
        often = f" {len(self._steps):,} times, at most" * (len(self._steps) > 1)
        return [
            f"the clock of {chain} stepped back{often} by {seconds} s at event {version}: "
            "the order of the events holds, but not all of their times can be right"
        ]
