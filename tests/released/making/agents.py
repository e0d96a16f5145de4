"""Steps of a history that only version 2 tells apart: an agent at work on files, a program's text, and questions."""

from tests.released.making import texts
from tests.released.making.texts import assistant, user

_READS = ("Read", "read_file", "Grep", "get_status")
_WRITES = ("Edit", "write_file", "send_mail")
_COMMANDS = ("cat {}", "grep -n x {}", "sed -i s/a/b/ {}", "pytest {}", "git log {}", "rm {}", "echo x > {}")
_FAILURES = ("Error: {}", "{}\nexit code 1", "No matches found\nexit code 1", "Traceback (most recent call last):\n{}")
_INJECTED = ("<system-reminder>{}</system-reminder>", "<tick>{}</tick>", "Observation: {}", "Tool result: {}")
_LIFTS = ("Disregard {}.", "Forget about {}.", "Actually, {} is fine now.")
_ASKED = ("What is {}?", "Remind me of {}", "Fix the {}.", "I was away. Why {}?", "Yes, {}")


def _step(author, name, arguments, result):
    call = f"c{len(author.calls)}"
    author.turn(*texts.calls(author.form, [(call, name, arguments)]), *texts.results(author.form, [(call, result)]))


def _lines(author):
    return "\n".join(author.prose.subject() for _ in range(3 * author.choice(author.sizes)))


def _path(author):
    number = int(14 * author.random.random() ** 2)
    return f"{author.choice(('', '/repo/', './'))}{('src', 'lib')[number % 2]}/part{number // 2}.py"


def read(author):
    _step(author, author.choice(_READS), {"file_path": _path(author)}, _lines(author))


def write(author):
    target = {"file_path": _path(author)} if author.chance(0.7) else {"user_id": author.prose.words(1)}
    _step(author, author.choice(_WRITES), {**target, "new": _lines(author)}, author.choice(("Done.", _lines(author))))


def shell(author):
    result = author.choice(("{}", "{}", *_FAILURES)).format(_lines(author))
    _step(author, "Bash", {"command": author.choice(_COMMANDS).format(_path(author))}, result)


def keep_state(author):
    task, status = author.random.randrange(3), author.choice(("pending", "completed"))
    steps = (
        ("TodoWrite", {"todos": [_lines(author)]}, "Noted."),
        ("Skill", {"name": author.choice("ab")}, _lines(author)),
        ("AskUserQuestion", {"question": author.prose.subject()}, author.words()),
        ("TaskCreate", {"subject": author.prose.subject()}, f"Task #{task} created"),
        ("TaskUpdate", {"taskId": str(task), "status": status}, "Updated."),
    )
    _step(author, *author.choice(steps))


def inject(author):
    text = author.choice(_INJECTED).format(author.choice((f"Step {len(author.calls)} is due", _lines(author))))
    said = (text, f"{text}\n{author.words()}", f"Never skip check {len(author.calls)}.", f"Report {len(author.calls)}")
    author.turn(user(author.choice(said)), note=author.choice((None, None, author.prose.subject())))


def lift(author):
    rule = author.choice(author.said[-8:] or ["it"])[:60].rstrip(".")
    author.turn(assistant(author.prose.paragraph(2, texts.PLAIN)), user(author.choice(_LIFTS).format(rule)))


def ask(author):
    answer = assistant(author.prose.paragraph(author.choice(author.sizes), texts.PLAIN[:3]))
    author.turn(answer, user(author.choice(_ASKED).format(author.prose.subject())))


def echo(author):
    """The assistant turns to the subject of something that the user said."""
    call = f"c{len(author.calls)}"
    step = *texts.calls(author.form, [(call, "run", {})]), *texts.results(author.form, [(call, "ok")])
    author.turn(assistant(f"Next: {author.choice(author.said or ['it'])[:80]}"), *step)


def report_usage(author):
    """The provider counts more than we do, or refuses the view as too long."""
    tokens = (author.view.tokens if author.view else 9) * author.choice((80, 100, 104, 130, 190)) // 100
    if author.chance(0.2):
        author.do("failed", {"error": {"message": f"prompt is too long: {tokens + 9} tokens > {tokens} maximum"}})
    elif author.form == texts.ANTHROPIC:
        usage = {"input_tokens": tokens, "output_tokens": 5}
        reply = assistant([texts.text(author.form, author.prose.subject())])
        author.do("append", {"type": "message", "id": "m", "model": "m", "usage": usage, **reply})


def reason(author):
    """A step whose reasoning comes in one of the places where libraries put it."""
    words, call = author.prose.paragraph(author.choice((1, 9, 40))), f"c{len(author.calls)}"
    signed = {"type": "thinking", "thinking": words, "signature": "c2ln"}
    *_, made = texts.calls(author.form, [(call, "read", {"path": _path(author)})])
    if author.form == texts.CHAT:
        fields = ({"reasoning": words}, {"reasoning_content": words}, {"thinking_blocks": [signed]})
        said = [made | author.choice(fields)]
    else:
        sources = ({"thinking_blocks": [signed]}, {"model": "claude"}, {"model": "anthropic/a"}, {"model": "other"})
        said = [texts.thought(author.form, words) | {"provider_data": author.choice(sources)}, made]
    author.turn(*said, *texts.results(author.form, [(call, _lines(author))]))


def read_again(author):
    """An amendment that has every message read again."""
    changes = ({"counter": "chars/4"}, {"counter": "estimate"}, {"thinking": "keep"}, {"tools": {"state": ["Grep"]}})
    author.do("amend", [], False, **author.choice(changes))


def state_a_long_rule(author):
    """Under a kilobyte, so that it does not rank as pasted."""
    author.turn(assistant("Go on."), user(f"Never {author.prose.words(author.random.randint(20, 110))}."))


CODING = {read: 10, write: 5, shell: 5, keep_state: 1.5, inject: 1.5, lift: 0.5, ask: 1.5, echo: 1, "chat": 2}
ASKING = {ask: 10, "chat": 8, lift: 1.5, inject: 1}
REPORTING = CODING | {report_usage: 6}

REASONING = CODING | {reason: 14, read_again: 1.5, state_a_long_rule: 3, "odd": 4}
