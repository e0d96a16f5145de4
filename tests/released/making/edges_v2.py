"""Histories that walk across those limits of version 2 which chance would not reach."""

from tests.released.making import texts
from tests.released.making.edges import tool_step
from tests.released.making.texts import assistant, user


def heavy_reasoning(author):
    """Reasoning of every weight before a result that must be cut."""
    author.turn(user("Read the logs."))
    for length in range(400, 9000, 150):
        result = author.prose.paragraph(200, texts.PLAIN)
        author.turn(texts.thought(author.form, "r" * length), *tool_step(author, "read", {"n": length}, result))


def every_budget(author):
    """A loop of tools under each budget in a row, so that the room for each note and each mark is once exact."""
    author.turn(user("Tidy the shop."))
    for budget in [*range(50, 110), *range(110, 620, 2)]:
        author.do("amend", [], False, budget=budget)
        lines = "\n".join(f"line_{budget}_{n} of lib/f{budget % 7}.py" for n in range(12 + 60 * (budget // 2 % 2)))
        author.turn(*tool_step(author, author.choice(("read", "edit")), {"path": f"lib/f{budget % 7}.py"}, lines))


def orphaned_results(author):
    """Results of a call that runs on, once the call has been erased or has had its last result."""
    author.turn(user("Start the jobs."))
    for step in range(4):
        call, first = f"job{step}", author.window.status().messages
        running = {"type": "tool_result", "tool_use_id": call, "content": "Queued.", "status": "running"}
        author.turn(*texts.calls(author.form, [(call, "start", {})]), user([running]))
        for status in ("running", "running", "completed"):
            author.turn(assistant(author.prose.subject()), user([running | {"status": status}]))
        author.do("erase", [first, first + 1][: 1 + step % 2])
        author.turn(assistant(author.prose.subject()), user("Go on"))


def long_errors(author):
    """A Gemini result that is cut stays an error if it was one."""
    author.turn({"role": "user", "parts": [{"text": "Try each."}]})
    for key in ("error", "output", "other"):
        response = {key: author.prose.paragraph(90, texts.PLAIN), "code": 5}
        author.turn(
            {"role": "model", "parts": [{"functionCall": {"name": key, "args": {}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": key, "response": response}}]},
        )


def routed_reasoning(author):
    """Reasoning as OpenRouter carries it, of each kind and maker, before and after a prune."""
    author.turn(user("Begin here."))
    for kind in ("reasoning.text", "reasoning.encrypted", "reasoning.summary"):
        for maker in ("anthropic-claude-v1", "google-gemini-v1", "unknown", ""):
            detail = {"type": kind, "format": maker, "text": author.prose.words(30), "signature": "c2ln" * 90}
            author.turn(assistant(author.prose.words(60)) | {"reasoning_details": [detail]}, user("Go on"))


def cited_results(author):
    """A reply cites a search result that a tool returned, while that is in the view and once it has left."""
    author.turn(user("Look it up."))
    for step in range(8):
        found = {"type": "search_result", "source": "a", "title": "b", "content": [texts.text(author.form, "c " * 200)]}
        author.turn(*tool_step(author, "search", {"n": step}, [found]))
        for index in range(4):
            cited = {"type": "search_result_location", "search_result_index": index}
            author.turn(assistant([texts.text(author.form, "So it says.") | {"citations": [cited]}]), user("Go on"))
