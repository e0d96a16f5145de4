"""Properties of the cut and of the plan, on arbitrary windows and scores."""

from hypothesis import given, settings
from hypothesis import strategies as st

from provenance_es import Policy
from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.apply import apply
from provenance_es.domain.layout import gaps
from provenance_es.domain.rules.v1.cut import Packer, cut
from provenance_es.domain.rules.v1.plan import plan
from provenance_es.domain.scene import scene_of
from provenance_es.domain.state import State
from provenance_es.record.signing import b64

KINDS = {
    "prose": {"role": "assistant"},
    "result": {"role": "tool", "traits": h.FROM_TOOL},
    "failure": {"role": "tool", "traits": h.FROM_TOOL | h.NEGATIVE},
    "yes": {"role": "user", "traits": h.REPLY, "rank": h.ACKNOWLEDGEMENT},
    "statement": {"role": "user", "rank": h.STATEMENT},
    "rule": {"role": "user", "traits": h.CUED, "rank": h.RULE},
    "pin": {"role": "assistant", "pin": True},
}
SCORES = st.integers(0, 20) | st.integers(0, 10**12)
MARKERS, FLOORS = st.integers(0, 12), st.sampled_from([0, 0, 10, 50, 300])


def messages(*kinds):
    return st.lists(st.tuples(st.sampled_from(kinds), st.integers(1, 400), SCORES), min_size=1, max_size=30)


def window(rows, **policy):
    """The state after some messages, and each one's score."""
    state = State()
    apply(state, ev.Opened(format="openai-chat", policy=Policy(**policy).canonical(), salt=""))
    for number, (kind, tokens, _) in enumerate(rows):
        text = ev.Piece(n=number, commitment=b64(bytes(32)), tokens=tokens)
        apply(state, ev.Appended(number=number, text=text, words=tokens * ("rank" in KINDS[kind]), **KINDS[kind]))
    return state, {number: score for number, (*_, score) in enumerate(rows) if number not in state.pins}


def walk(state, slots, scores, marker, *limits):
    packer = Packer(state.tip, marker)
    return packer, cut(packer, slots, scores, *limits)


@settings(max_examples=200)
@given(messages("prose", "result"), MARKERS, st.integers(12, 3000), FLOORS, st.sampled_from([0, 3000]))
def test_the_cut_is_stable_idempotent_and_blind_to_the_order_of_its_input(rows, marker, limit, floor, stretch):
    state, scores = window(rows, budget=1)
    slots = state.content()
    packer, light = walk(state, slots, scores, marker, limit, floor, stretch)
    total = sum(scores[key] for key in packer.kept)
    assert packer.used <= max(limit, stretch)
    assert all(1000 * scores[key] >= floor * total for key in packer.kept)
    assert all(1000 * scores[key] < floor * (total + scores[key]) for key in light)
    survivors = [slot for slot in slots if slot.key in packer.kept]
    for again in (survivors, slots[::-1]):
        assert walk(state, again, scores, marker, limit, floor, stretch)[0].kept == packer.kept


@settings(max_examples=300)
@given(messages(*KINDS), MARKERS, st.integers(100, 4000), FLOORS)
def test_a_plan_fits_keeps_every_pin_and_the_newest_and_changes_nothing_a_second_time(rows, marker, budget, floor):
    state, scores = window(rows, budget=budget, floor=floor / 1000)
    scene = scene_of(state)
    chosen = plan(state, scene, scores, marker)
    if not chosen.kept:
        assert chosen.needed > budget
        return
    survivors = [slot for slot in scene.slots if slot.key in chosen.kept]
    assert sum(chosen.kept.values()) + marker * len(gaps(survivors)) + chosen.spare <= budget
    assert all(chosen.kept[key] == rows[key][1] for key in state.pins) and state.newest in chosen.kept
    assert plan(state, scene._replace(slots=survivors), scores, marker).kept == chosen.kept


@given(messages("prose", "result", "failure", "rule", "statement"))
def test_no_score_takes_words_of_the_user_that_fit_their_share(rows):
    words = [number for number, (kind, *_) in enumerate(rows) if kind in ("rule", "statement")]
    state, scores = window(rows, budget=200 + sum(rows[number][1] + 10 for number in words) * 9 // 4)
    kept = plan(state, scene_of(state), scores | dict.fromkeys(words, 0), 5).kept
    assert all(kept.get(number) == rows[number][1] for number in words)
