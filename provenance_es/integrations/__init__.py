"""One module for each agent framework, over one reconciler. Importing this package imports no framework."""

from collections.abc import Iterator
from contextlib import contextmanager

from provenance_es.errors import ProvenanceError, missing_extra


class MissingExtraError(ProvenanceError, ImportError):
    """A framework is not installed, or is too old."""


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(missing_extra(str(error), extra)) from error
