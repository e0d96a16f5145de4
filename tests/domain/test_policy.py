"""Policies: what they accept, how they load, and what their hash depends on."""

import hashlib
import json
import pickle
import re
from pathlib import Path

import pytest

from provenance_es import InvalidPolicyError, Policy, PolicyDriftError

EXPECTED = Policy(
    budget=8000, instructions="Grüße.\nBe brief.", shares={"presumed": 0.3}, costs={"tools": {"pay": 900}}
)
TOML = 'budget = 8_000\ninstructions = """\nGrüße.\nBe brief."""\n[shares]\npresumed = 0.3\n[costs.tools]\npay = 900\n'
JSON = json.dumps({**EXPECTED.model_dump(exclude_defaults=True), "budget": 8000.0}, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(("name", "text"), [("p.toml", TOML), ("p.json", JSON), ("p.txt", JSON), ("p", TOML)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_gives_the_same_policy_however_it_was_saved(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert Policy.load(tmp_path / name).hash == EXPECTED.hash


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("p.toml", b"budget = 1\nlow_watter = 0.5", "low_watter: unknown key (did you mean low_water?)"),
        ("p.toml", b"budget = 1\n[shares]\nfloor = 0.5", "shares.floor: unknown key (did you mean floor?)"),
        ("p.toml", b"budget = 8,000", "it is not TOML"),
        ("p.toml", "budget =\xa01".encode(), "no-break spaces"),
        ("p.toml", b"", "budget must be given"),
        ("p.toml", b"budget = 1\nversion = 99", "version"),
        ("p.toml", TOML.encode("utf-16"), "save it as UTF-8"),
        ("p.toml", b"#" * 5 * 2**20, "it is longer than"),
        ("p.json", b'{"budget": 1,}', "comma"),
        ("p.json", b'{"budget": 1, "budget": 2}', "given twice"),
        ("p.json", b"[1]", "expected an object"),
        ("p.json", None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, data, cause):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidPolicyError, match=f"{name}: .*{re.escape(cause)}"):
        Policy.load(tmp_path / name)


@pytest.mark.parametrize(
    "fields",
    [
        *({"budget": budget} for budget in (0, "8000", True, 1.5, float("inf"))),
        *({"low_water": mark} for mark in (55, -0.1, 0.1234, float("nan"))),
        {"shares": {"presumd": 0.1}},
        {"halt_on": ["everything"]},
        {"horizon": "one query"},
        {"instructions": "lone \ud83d"},
        {"costs": {"tools": {"pay": -1}}},
        {"approvers": ["not a key"]},
    ],
    ids=ascii,
)
def test_a_bad_value_is_refused_by_its_name(fields):
    with pytest.raises(InvalidPolicyError, match=next(iter(fields))):
        Policy(**{"budget": 8000, **fields})


def test_the_hash_is_of_the_resolved_policy_and_not_of_how_it_was_written():
    policy = Policy(budget=8000, halt_on=["user-words", "load-bearing"])
    assert policy.hash == hashlib.sha256(policy.canonical().encode()).hexdigest()
    same = Policy(halt_on=["load-bearing", "user-words", "user-words"], budget=8000.0, floor=0, shares={})
    assert policy.hash == same.hash == Policy(**json.loads(policy.canonical())).hash
    assert policy.hash != policy.changed(costs={"fact": 101}).hash != policy.model_copy(update={"budget": 1}).hash


def test_the_defaults_of_version_1_never_change():
    """Otherwise an upgrade would read as drift. New defaults need a new version."""
    assert Policy(budget=8000, version=1).hash == "09a770ca3387ab496251ea990bc1817b1773ae1271b9b46fb2cff959f07ca324"


def test_a_policy_cannot_change_under_its_hash():
    for policy in (Policy(budget=1), pickle.loads(pickle.dumps(EXPECTED))):
        with pytest.raises(InvalidPolicyError):
            policy.costs.tools["pay"] = 1


def test_changing_or_tightening_a_policy_merges_sections():
    changed = EXPECTED.changed(shares={"negative": 0.2})
    assert EXPECTED.diff(changed) == (("shares.negative", "0.1", "0.2"),)
    strict = Policy.strict(budget=1, provenance={"unanchored": 5})
    assert (strict.provenance.unanchored, strict.provenance.on_excess, len(strict.halt_on)) == (5, "halt", 3)


def test_a_window_reopens_with_its_policy_as_authored_and_with_no_other(ledger):
    ledger.window("w", Policy(budget=8000))
    assert ledger.window("w", Policy(budget=8000, version=2, low_water=Policy(budget=1).low_water)).policy == Policy(
        budget=8000
    )
    with pytest.raises(PolicyDriftError):
        ledger.window("w", Policy(budget=8000, low_water=0.123))


def test_the_manual_gives_every_field_with_its_default():
    page = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
    documented = dict(re.findall(r"^\| `([a-z_.]+)` \| (`[^`]*`|[a-z ]+) \|", page, re.MULTILINE))
    actual = {}
    for name, value in json.loads(Policy(budget=1).canonical()).items():
        actual |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    assert documented.keys() == actual.keys()
    assert {
        name: json.loads(text.strip("`")) for name, text in documented.items() if "`" in text
    }.items() <= actual.items()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "it is empty"),
        ('budget = 9\nhalt_on = "load-bearing"', "halt_on: give a list"),
        ("budget = 9\nfloor = 2.0", "floor: it must be less than or equal to 1"),
    ],
)
def test_a_slip_in_a_file_is_named_in_the_files_own_terms(text, cause, tmp_path):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InvalidPolicyError, match=cause):
        Policy.load(tmp_path / "policy.toml")


@pytest.mark.parametrize("call", [Policy, Policy.strict, Policy(budget=1).changed, Policy.load, Policy(budget=1).diff])
@pytest.mark.parametrize("given", [8000, {"budget": 8000}, None])
def test_a_value_without_its_name_is_told_how_to_be_given(call, given):
    with pytest.raises(InvalidPolicyError, match=r"Policy\(budget=8000\)|the path of a file|with a Policy"):
        call(given)
