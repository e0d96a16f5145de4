"""The label `program`: text in the user's role that a program wrote."""

import pytest

from provenance_es import InputError, Ledger, Policy
from provenance_es.audit.losses import losses_in
from tests.support.command import run
from tests.support.talk import assistant, user

RULE = user("Never deploy on a Friday.")


@pytest.mark.parametrize(("label", "lost"), [(None, ["rule"]), ("program", [])])
def test_a_programs_text_is_no_loss_of_the_users_words(label, lost, path):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=900))
        window.append(RULE, label=label)
        window.observe([RULE], complete=True)
        window.observe([assistant("Noted."), user("Go on.")])
        assert [each.loss.kind for each in losses_in(window.records())] == lost
    assert run("verify", path).status == (4 if lost else 0)


@pytest.mark.parametrize(("version", "message"), [(1, RULE), (2, assistant("Done."))])
def test_the_label_is_for_the_users_role_under_version_2(version, message, path):
    with Ledger(path) as ledger, pytest.raises(InputError, match="label 'program'"):
        ledger.window("w", Policy(budget=900, version=version)).append(message, label="program")
