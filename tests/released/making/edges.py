"""Histories that walk across the limits which chance would not reach."""

from tests.released.calls import WHY
from tests.released.making import texts
from tests.released.making.texts import assistant, user


def _exchange(author, name, arguments, result):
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
        author.turn(*_exchange(author, "t", {"n": n}, "ok"))
        author.do("protected", turn=author.view.turn, drop=[1])
    author.do("amend", [], False, budget=300)
    author.turn(user("Again."))
    for n in range(1022, 1026):
        author.turn(*_exchange(author, "t", {"n": n}, "ok"))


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
        author.turn(*_exchange(author, "read", {"n": lines}, result), assistant(author.prose.words(lines)), user("On"))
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
