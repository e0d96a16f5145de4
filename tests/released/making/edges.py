"""Histories that walk across the limits which chance would not reach."""

from provenance_es import LocalSigner, RefusedError
from tests.released.calls import WHY
from tests.released.making import texts
from tests.released.making.texts import assistant, user

REMINDER = {"role": "system", "content": "Be brief."}


def tool_step(author, name, arguments, result):
    call = f"c{len(author.calls)}"
    return [*texts.calls(author.form, [(call, name, arguments)]), *texts.results(author.form, [(call, result)])]


def _last(author):
    return author.window.status().messages - 1


def wordy(author):
    """The user's words at every rank, long enough to be cut, and at the length from which they stand alone."""
    for step in range(120):
        opening = author.choice(("Thanks ", "", "", "Never ", "Avoid "))
        length = author.choice((232 + step % 12, 232 + step % 12, 500, 700, 1000, 1100))
        words = (opening + author.prose.paragraph(40, ["{}"]))[:length] + author.choice("...?")
        author.turn(assistant(author.prose.paragraph(author.choice((1, 12)))), user(words))


def many_results(author):
    """More results in a message than can be told apart. Those at the limit fail, and then succeed one by one."""
    made = [(f"c{n}", "t", {"n": n}) for n in range(1026)]
    given = [(call, "Error: x" if arguments["n"] > 1021 else "ok") for call, _, arguments in made]
    author.turn(user("Run them all."), *texts.calls(author.form, made), *texts.results(author.form, given))
    for n in range(1022, 1026):
        author.turn(*tool_step(author, "t", {"n": n}, "ok"))
        author.do("protected", turn=author.view.turn, drop=[1])
    author.do("amend", [], False, budget=300)
    author.turn(user("Again."))
    for n in range(1022, 1026):
        author.turn(*tool_step(author, "t", {"n": n}, "ok"))


def revisions(author):
    """How long a task may be to count as a rule, how many rules are compared, and how far back they are found."""
    for length in (199, 200):
        author.turn(user("Paint walls green".ljust(length, ".")), user("Paint walls blue."))
        author.do("rewind", _last(author) - 1, reason="Again.")
    author.turn(user("Begin here."))
    for decoys in (7, 8):
        rules = [f"Never x{decoys}{n} y{decoys}{n}." for n in range(decoys + 1)]
        scattered = " ".join(f"x{decoys}{n}. y{decoys}{n}." for n in range(1, decoys + 1))
        author.turn(*map(user, rules), user(f"x{decoys}0 y{decoys}0. {scattered}"))
    author.do("append", user("Never feed geese."), user("Never ring bells."), *[assistant("a")] * 1022)
    author.turn(user("Feed geese."), assistant("a"), user("Ring bells."))


def late_proposals(author):
    """Every turn removes something, and proposals come ever later."""
    author.turn(user("Begin here."))
    for step in range(12):
        author.turn(assistant(author.prose.words(3)), assistant(author.prose.words(3)), user("Go on"))
        author.do("propose", turn=author.view.turn, drop=[_last(author) - 1])
        for late in range(1, 8) if step > 6 else ():
            author.do("propose", turn=author.view.turn - late, keep=[0])


def misnamed(author):
    """The first and the last message, and the numbers beyond them."""
    author.turn(user("Never lose this."), assistant(author.prose.words(30)), user("Go on"))
    for number in (-1, 0, 2, 3):
        author.do("protected", turn=0, drop=[number])
        author.do("recall", number)
        author.do("justify", "Because.", [number])
        author.do("pin", number)
        author.do("protected", turn=0, drop=[number, "policy"])
        author.do("release", number, **WHY)
    for number in (3, -1, 2, 0):
        author.do("rewind", number, reason="Again.")
        author.do("advance")
        author.do("justify", "Because.", [number])
    author.turn(user("Begin again."), system="Be brief.")
    author.do("erase", None)
    author.turn(user("And again."))


def parts(author):
    """Large messages in parts, for a summariser and for recall, down to the smallest part."""
    author.turn(user("Begin here."))
    for lines in range(1, 25):
        result = "\n".join(author.prose.subject() for _ in range(lines))
        author.turn(*tool_step(author, "read", {"n": lines}, result), assistant(author.prose.words(lines)), user("On"))
        author.do("summarise", [_last(author) - 3, _last(author) - 1])
    for share in (0.001, 0.02, 0.021, 0.022, 0.03, 0.05):
        author.do("amend", [], False, shares={"part": share})
        for part in (0, 1, 2, -1, 99):
            author.do("recall", _last(author) - 3, part=part, as_text=True)
        for _ in range(4):
            author.do("recall", " ".join(author.random.sample(result.split(), 4)), as_text=True)


def dear_headings(author):
    """A counter by which the heading of a message fills the summariser's window."""
    author.turn(user("Begin here."), assistant("[[[[[[ abc"), user("Go on"))
    author.do("summarise", [1])


def every_budget(author):
    """Something too large for the view, under each budget in a row, so that every fit is once exact."""
    words = author.prose.paragraph(25)
    exchange = [*texts.calls(author.form, [("c", "read", {"q": words})]), *texts.results(author.form, [("c", words)])]
    mixed = [exchange[0], user([*exchange[1]["content"], texts.text(author.form, words[:150])])]
    for budget in range(21, 170):
        author.do("amend", [], False, budget=budget)
        author.turn(*([user(words)], exchange, mixed)[budget % 3])
        author.turn(*([user(words)], exchange, mixed)[(budget + 1) % 3])


def lone_words(author):
    """One long message of the user's at each rank, with room to keep it whole."""
    for opening, length, end in (("Thanks ", 950, "."), ("", 950, "."), ("", 950, "?"), ("Never ", 1100, ".")):
        first = _last(author) + 1
        author.turn(user("Begin here."), user((opening + author.prose.words(200))[:length] + end))
        for _ in range(5):
            author.turn(assistant(author.prose.words(100)))
        author.do("rewind", first, reason="Again.")


def _summary(author, *targets, late=0, **claim):
    """Proposes a summary whose one claim takes two tokens by `chars/4`."""
    turn = author.window.status().turns - 1 - late
    return author.do("propose", turn=turn, summarise=targets, summary=[{"text": "In short", **claim}])


def assertions(author):
    """Unquoted claims below, at and above their limit; and summaries below, at and above what they free."""
    author.turn(user("Begin here."), *(assistant(author.prose.words(14)) for _ in range(12)), user("Go on"))
    numbers = iter(range(1, 13))
    for on_excess, more in ((each, more) for each in ("halt", "anchor") for more in (1, 2, 3)):
        limit = author.window.status().asserted + more
        author.do("amend", [], False, provenance={"assertion": limit, "on_excess": on_excess})
        _summary(author, next(numbers))
    author.turn(*(assistant("." * 4 * tokens) for tokens in range(11, 17)), user("Go on"))
    for number in range(_last(author) - 6, _last(author)):
        _summary(author, number)
    for share in (0.004, 0.005, 0.006):
        author.do("amend", [], False, shares={"summary": share})
        _summary(author, next(numbers))


def derived(author):
    """Erasures at the start, in the middle and at the end of what other text derives from, and failed summaries."""
    author.turn(user("Begin here."), system=[texts.text(author.form, "Be brief.")])
    author.do("amend", [], False, instructions="Be kind.")
    for place in range(-1, 4):
        author.turn(*(assistant(author.prose.words(14)) for _ in range(5)), user("Go on"))
        first = _last(author) - 4
        author.do(
            "summarise", [first, first + 1, first + 2], (["Fine", ""], ["Fine", None], ["Fine"], [], "Fine")[place]
        )
        _summary(author, first, first + 1, first + 2)
        author.do("erase", [first + place])
    author.turn(user("Never " + author.prose.words(20)), assistant("Fine."), user("Go on"))
    _summary(author, _last(author) - 2, cites=[_last(author) - 1])
    author.do("erase", [_last(author) - 1])
    author.do("resolve", -1, True)
    made = texts.calls(author.form, [("a", "read", {}), ("b", "run", {})])
    author.turn(*made, *texts.results(author.form, [("a", author.prose.words(20))]))
    author.do("hold", **WHY)
    author.do("erase", [_last(author)])
    author.do("hold", False, **WHY)
    author.do("erase", [_last(author)])
    author.turn(user("Go on"))


def halts(author):
    """A halt that is met twice, a scorer that does not settle, and amendments that need an approver."""
    author.do("advance", *(user("Never " + author.prose.words(30)) for _ in range(14)))
    author.do("advance", assistant("Fine."))
    author.do("resolve", -1, True)
    author.turn()
    signer = LocalSigner("approver")
    author.do("amend", [], False, scorer="restless", on_unstable="halt", halt_on=[], approvers=[str(signer.key)])
    author.turn(*(assistant(author.prose.words(4)) for _ in range(20)))
    for each in (None, LocalSigner("stranger").export(), signer.export()):
        author.do("amend", [], False, each, on_unstable="apply")
    author.turn(user("Go on"))


def news(author):
    """Requests of another pruner in which the newest known message is gone, and whose size crosses the budget."""
    task = user("Begin here.")
    author.do("observe", [task, assistant("Twelve chars"), assistant("Eleven char"), user("Go on")])
    author.do("observe", [task, user("Was: Twelve chars, Eleven char"), assistant("Next."), user("And on")])
    author.do("observe", [task, user("Own words"), user("New words")])
    author.do("observe", [user("Other words"), user("Newer words")])
    author.do("rewind", _last(author), reason="Again.")
    for tokens in (26, 27, 28):
        author.do("observe", [task, assistant("." * 4 * tokens)])


def racing(author):
    """Several proposals from each view, and from the views before, some of which build on the last summary."""
    author.turn(user("Begin here."))
    for _ in range(60):
        author.turn(*(assistant(author.prose.words(author.choice((12, 30)))) for _ in range(2)), user(author.words()))
        for _ in range(3):
            late, named = author.choice((0, 0, 1, 2)), author.in_view(2) + author.summaries[-1:] * author.chance(0.4)
            if author.chance(0.5):
                verdict = _summary(author, *named, late=late, cites=author.in_view(1) * author.chance(0.3))
                author.summaries += filter(None, [getattr(verdict, "summary", None)])
            else:
                author.do("propose", turn=author.view.turn - late, **{author.choice(("drop", "drop", "keep")): named})
        if author.chance(0.3):
            author.resolve()


def silences(author):
    """The assistant's last words lie ever further back, and no task has been set. Reminders end the view."""
    for count in (*range(5, 10), *range(13, 19)):
        subject = author.prose.words(6)
        author.turn(assistant(subject + " " + author.prose.words(120)))
        author.turn(assistant(author.prose.words(120)), assistant(subject), *[user("Ok")] * count)
        author.turn(user("Yes"), *[{"role": "system", "content": "." * 12 * count}] * 2)
        for number in author.window.status().pins:
            author.do("release", number, **WHY)


def retried(author):
    """Each turn that is refused is tried again as it stands."""
    for _ in range(25):
        if isinstance(author.do("advance", assistant(author.prose.words(9)), user(author.words())), RefusedError):
            author.do("advance")
            author.resolve()


def built_on(author):
    """A proposal that names a summary came after it, whichever turn it gives. Then scores alone settle a prune."""
    author.turn(user("Begin here."), *(assistant(author.prose.words(14)) for _ in range(4)), user("Go on"))
    summary = _summary(author, 1, cites=[2]).summary
    author.do("propose", turn=0, drop=[summary, 2])
    author.do("propose", turn=0, drop=[2], keep=[summary])
    author.do("propose", turn=0, drop=[2])
    author.do("amend", [], False, scorer="restless", on_unstable="halt")
    for _ in range(3):
        author.turn(*(assistant(author.prose.words(4)) for _ in range(20)))


def every_length(author):
    """Texts of each length in a row, so that one gains nothing from a cut, and arguments that are just too long."""
    texts_in_a_row = [texts.text(author.form, "." * length) for length in (*range(75, 136), 20_000)]
    author.turn(*tool_step(author, "read", {}, texts_in_a_row))
    author.do("amend", [], False, budget=290)
    for length in range(1, 30):
        author.turn(*tool_step(author, "fill", {"n": [0] * 168, "m": 10**length}, "." * 2000))


def beginnings(author):
    """Prunes that meet message 0 alone or as a query, and proposals from before the first turn or a rewind."""
    subject = author.prose.words(5)
    author.turn(assistant(f"{subject} {author.prose.words(150)}"))
    author.do("propose", turn=-1, keep=[0])
    author.turn(user(subject), user(author.prose.words(80)), user("Yes"))
    author.turn(assistant("Fine."), user("Go on"))
    author.do("rewind", _last(author), reason="Again.")
    for turn in range(4):
        author.do("propose", turn=turn, keep=[3])
    for number in (10**9 - 1, 10**9):
        author.do("justify", "Because.", [number])


def kept_already(author):
    """A late summary of the only message that a prune cut; then a failure and a pin that a prune meets twice."""
    author.turn(assistant(author.prose.words(400)))
    author.do("append", user("Go on"))
    author.do("propose", turn=-1, summarise=[0], summary=[{"text": author.prose.words(140)}])
    for _ in range(4):
        author.turn(*tool_step(author, "run", {}, "Error: the table is locked by another job"))
        author.turn(assistant(author.prose.words(200)), *tool_step(author, "run", {}, "Error: again"))
        author.turn(assistant(author.prose.words(400)), {"message": user("Pin"), "pin": True}, REMINDER)
        author.turn(assistant(author.prose.words(400)), *tool_step(author, "run", {}, "Error: again"))
