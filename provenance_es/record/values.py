"""The base of every event, and the closed list of names that a row may have."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


REGISTRY: dict[str, type["Event"]] = {}


class Event(Value):
    """Subclasses are registered under their wire name, and nothing else is ever read from a row."""

    name: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: object) -> None:
        # A program's own subclass inherits the name, and must not take the place of the event that it extends.
        REGISTRY.setdefault(cls.name, cls)
