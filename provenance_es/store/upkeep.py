"""The two names that `ledger.py` takes from here."""

from provenance_es.store.recovery import recover as recover
from provenance_es.store.rotation import rotate as rotate
