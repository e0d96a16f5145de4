"""Records a request of another pruner whose log says which messages it held, so that none need be looked for."""

from collections.abc import Sequence

from provenance_es import jsontext
from provenance_es.domain import events as ev
from provenance_es.domain import observe
from provenance_es.domain.inputs import Decision
from provenance_es.evidence import intake, observing
from provenance_es.jsontext import Message
from provenance_es.writer import calls
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.idempotency import Call
from provenance_es.writer.messages import conversation
from provenance_es.writer.turns import TurnInput
from provenance_es.writer.writer import WindowWriter


def observe_logged(
    writer: WindowWriter, given: TurnInput, sent: Sequence[int | Message], turn: int, actor: str | None
) -> None:
    """Appends the new messages first. `sent` holds places in the conversation, and the pruner's own messages.

    It does nothing if the window has taken that turn. An idempotency key would read each message of the request again.
    """

    def command(aggregate: Aggregate) -> Decision:
        state, reader = aggregate.state, aggregate.reader
        if state.turn > turn:
            return
        yield from intake.append(reader, given.messages)
        yield from calls.record_answer(aggregate, given.answer)
        yield from intake.reframe(reader, given.system, given.tools)
        numbers, own = conversation(state, 0), observing.own_messages(aggregate.texts)
        keys: list[int | Message] = []
        for each in sent:
            again = [numbers[each]] if isinstance(each, int) else own.get(jsontext.canonical(each))
            keys.append(again.pop(0) if again else each)
        present = tuple(each for each in keys if isinstance(each, int) and each >= 0)
        added = observing.additions(reader, [each for each in keys if not isinstance(each, int)], present)
        new = (addition.text.key for addition in added)
        yield from observe.observe(state, tuple(each if isinstance(each, int) else next(new) for each in keys), added)

    writer.write(Call((ev.Observed,), actor), command)
