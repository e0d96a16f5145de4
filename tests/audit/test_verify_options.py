"""The options of `verify`, as a caller may give them."""

import pytest

from provenance_es import InputError, Ledger, Policy, verify


@pytest.fixture
def opened(tmp_path):
    with Ledger(tmp_path / "audit.db") as ledger:
        ledger.window("w", Policy(budget=800)).advance({"role": "user", "content": "Where is my parcel?"})
        ledger.checkpoint()
        yield ledger


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "policy.toml"},
        {"policy": ["policy.toml"]},
        {"key": None},
        {"progress": True},
        {"window": [["w"]]},
        {"location": None},
    ],
)
def test_a_wrong_option_is_an_input_error(opened, tmp_path, options):
    with pytest.raises(InputError):
        verify(**{"location": tmp_path / "audit.db", **options})


def test_a_ledger_is_verified_against_a_further_anchor(opened, tmp_path):
    report = opened.verify(anchors=tmp_path / "empty")
    assert report.incomplete == [f"the anchor {tmp_path / 'empty'} holds no checkpoint"]
    assert report.checkpoints
    assert opened.verify(keys=tmp_path / "audit.db.keys").verdict == "verified"
