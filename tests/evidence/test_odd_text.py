"""Text that is odd but honest neither stops a turn of version 2 nor changes with what else the process does."""

import pytest

from provenance_es import Policy
from provenance_es.evidence.v2 import speech, terms
from tests.support.talk import exchange

ARGUMENTS = {
    "not a number": '{"value": NaN}',
    "infinite and long": f'{{"values": [1e999], "text": "{"word " * 200}"}}',
    "a path of dots": '{"path": "././."}',
}


def step(call, name, arguments, result):
    made = {"id": call, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": call, "content": result}]


@pytest.mark.parametrize("arguments", ARGUMENTS.values(), ids=ARGUMENTS)
def test_a_call_with_odd_arguments_is_taken_pruned_and_replayed(ledger, arguments):
    window = ledger.window("w", Policy(budget=600))
    window.advance({"role": "user", "content": "Fill in the table."})
    window.advance(step("odd", "set_value", arguments, "done " * 300))
    for n in range(3):
        view = window.advance(step(f"c{n}", "read_file", f'{{"path": "f{n}.py"}}', f"line of text {n}\n" * 70))
        assert view.tokens <= 600
    assert ledger.verify().verdict == "verified"


def test_a_long_run_of_letters_has_a_pattern_too():
    letters = "acgt" * 40_000
    assert speech.pattern(f"{letters} job_7a, 12") == f"{letters} 0 0".encode()


def test_another_thread_never_reads_a_term_before_it_is_folded(monkeypatch):
    fold, meanwhile = terms._folded, []

    def interrupted(term):
        monkeypatch.setattr(terms, "_folded", fold)
        meanwhile.append(terms.terms("zqwdy"))
        return fold(term)

    monkeypatch.setattr(terms, "_folded", interrupted)
    assert [terms.terms("zqwdy")] == meanwhile == [{b"zqwdi"}]


def test_a_very_long_name_in_angle_brackets_is_no_tag():
    text = f"<{'env-' * 40_000} is what it printed"
    assert speech.persons_part(text) == text


def test_an_excerpt_never_leaves_a_blank_text_beside_a_call(ledger):
    window = ledger.window("w", Policy(budget=600), "anthropic")
    window.advance({"role": "user", "content": "Read the files."})
    for n in range(4):
        made, result = exchange("anthropic", (f"c{n}", "read_file", {"path": f"f{n}.py"}, f"line {n}\n" * 300))
        made["content"].insert(0, {"type": "text", "text": "\n" * 450 + "reading it now " * 90})
        replies = (each for each in window.advance([made, result]).messages if each["role"] == "assistant")
        assert all(part["text"].strip() for each in replies for part in each["content"] if "text" in part)
