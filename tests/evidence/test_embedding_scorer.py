"""The documented embedding scorer, with a real model."""

import runpy
from pathlib import Path

import pytest

from provenance_es import Ledger, Policy, verify
from tests.support.programs import missing
from tests.support.talk import assistant, user

pytestmark = pytest.mark.slow
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / "embedding_scorer.py"))


@pytest.fixture(scope="module")
def embed():
    try:
        return EXAMPLE["minilm"]()
    except (ImportError, OSError):
        missing("the model Xenova/all-MiniLM-L6-v2")


@pytest.mark.parametrize(("scorer", "kept"), [("embedding", True), ("relevance", False)])
def test_an_embedding_keeps_what_shares_its_meaning_but_no_word_with_the_query(path, embed, scorer, kept):
    with Ledger(path, scorers={"embedding": EXAMPLE["cosine_times_recency"](embed)}) as ledger:
        window = ledger.window("w", Policy(budget=400, scorer=scorer))
        (note,) = window.append(assistant("The vet said that our puppy must get his rabies shot next month."))
        window.append([assistant(f"Invoice {n} was paid in full.") for n in range(40)])
        assert (note in window.advance(user("When is the dog's vaccination due?")).numbers) == kept
    report = verify(path)
    assert report.verdict == "verified" and bool(report.not_recomputed) == kept
