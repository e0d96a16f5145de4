"""Merged messages and fillers reach the model as the view has them, in every framework."""

import pytest

from tests.support.agents import POLICY, RULE, reads
from tests.support.checker import check_alternation
from tests.support.drivers import DRIVERS
from tests.support.talk import filler, text_of
from tests.support.translate import to_chat


@pytest.mark.slow
@pytest.mark.parametrize("kind", DRIVERS)
def test_the_model_gets_each_alternating_view(ledger, kind):
    driver = kind(ledger, POLICY.changed(alternate=True, instructions="Cite files."))
    driver.say(RULE)
    with pytest.raises(ConnectionError):
        driver.say("Read these.", reads("a"), ConnectionError())
    for run in range(8):
        driver.say(f"Now {filler(run, 80)}", *(reads(f"{run}/{step}") for step in range(run % 3 * 3)))
    views = list(map(driver.window.view, range(len(driver.script.received))))
    for view in views:
        check_alternation("openai-chat", to_chat(view.format, view.messages))
    # Texts are merged into one text, and parts into one list.
    parts = (each.get("parts") or each.get("content") or () for view in views for each in view.messages)
    as_parts = any(isinstance(each, list) and sum("text" in part for part in each) > 1 for each in parts)
    assert as_parts or any("]\n\n" in text_of(view) or "\n\n[" in text_of(view) for view in views)
    assert driver.window.status().prunes and driver.check().verdict == "verified"
