"""The reader of text for each policy version. This table is the only place where evidence asks for the version."""

from provenance_es.evidence.plugins import Plugins
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.reader import Reader as Reader
from provenance_es.evidence.v2.reader import Reader as SecondReader

READERS: dict[int, type[Reader]] = {1: Reader, 2: SecondReader}


def reader_of(texts: Texts, plugins: Plugins) -> Reader:
    """A reader under the policy that is pinned now."""
    return READERS[texts.state.policy.version](texts, plugins)
