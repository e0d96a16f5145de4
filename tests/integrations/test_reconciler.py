"""The reconciler, against histories that are changed at random."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import convert_to_messages

from provenance_es import Ledger, Policy
from provenance_es.domain import events as ev
from provenance_es.integrations.langchain_messages import LangChainCodec
from provenance_es.integrations.reconciler import Conversation, History
from tests.support.checker import check_request
from tests.support.talk import assistant, events_of, exchange, filler, user

pytestmark = pytest.mark.slow
CODEC = LangChainCodec()
CALLS = exchange("openai-chat", ("a", "read", {}, filler(1, 300)), ("b", "read", {}, "Error: gone"))
POOL = convert_to_messages(
    [user("yes"), user(filler(2, 300)), assistant("ok"), {"role": "system", "content": "Hi"}, *CALLS]
)
splices = st.tuples(st.integers(0, 12), st.integers(0, 4), st.lists(st.sampled_from(POOL), max_size=5), st.booleans())


@settings(max_examples=60)
@given(st.lists(splices, max_size=8))
def test_the_conversation_is_always_the_history_and_only_a_change_withdraws(tmp_path_factory, changes):
    with Ledger(tmp_path_factory.mktemp("any") / "audit.db") as ledger:
        window, history = ledger.window("w", Policy(budget=400)), []
        conversation = Conversation(window, CODEC)
        for back, count, new, restart in changes:
            before, rewinds, start = history, len(events_of(window, ev.Rewound)), max(0, len(history) - back)
            history = [*history[:start], *new, *history[start + count :]] or [POOL[0]]
            conversation = Conversation(window, CODEC) if restart else conversation
            call = conversation.advance(History(history, "all"), None, [], None)
            assert conversation.messages() == history
            rewound, news = len(events_of(window, ev.Rewound)) - rewinds, history[len(before) :]
            assert rewound == (history[: len(before)] != before) or (rewound == 1 and news[0].type == "tool")
            assert list(map(CODEC.message, call.messages)) == [
                {**message, "content": message["content"] or ""} for message in window.view().messages
            ]
            check_request("openai-chat", window.view().messages)
        assert not ledger.verify().findings
