"""The report in a real browser. Every visit also fails on a script error or a request: see `visiting`."""

import json
import random
import re
import zipfile

import pytest

from provenance_es import Ledger, Policy, Proposal, report_page, verify
from provenance_es.audit.report import render
from provenance_es.audit.source import open_source
from provenance_es.evidence.claims import key_of
from provenance_es.formats import FORMATS
from provenance_es.formats.v2.parted import wire_text
from tests.support.eventful import ACCOUNT, WINDOW, play_claim
from tests.support.shared import TRANSCRIPTS, needs_data, transcript
from tests.support.talk import assistant, exchange, filler, play, user
from tests.support.tamper import editing
from tests.support.wandering import walk

# Moves the slider to each turn, opens all that is folded, and reads what is then on the page.
READ_TURNS = """(turns) => turns.map((turn) => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const spelled = (code) => String.fromCodePoint(parseInt(code.slice(2), 16));
    const slider = Object.assign(document.querySelector("#slider"), { value: turn });
    slider.dispatchEvent(new Event("input"));
    const folded = () => all("#turn .more, #turn .rest:not([hidden]) button:last-child");
    while (folded().length) folded().forEach((button) => button.click());
    document.querySelector("#seen .request").unfold();
    all("#seen .code-point").forEach((mark) => mark.replaceWith(spelled(mark.textContent)));
    return JSON.stringify({
        request: document.querySelector("#seen .request .inside").textContent,
        texts: all("#seen .message .text").map((text) => text.textContent),
        answer: document.querySelector("#answer").textContent,
        missing: all("#missing li .line").map((line) => [line.firstChild.textContent, line.lastChild.textContent]),
    });
})"""
# Opens every message, act and policy, in the dialog, and gives all the text that it showed.
OPEN_ALL = """() => {
    const shown = (open) => (open(), document.querySelector("#sheet").textContent);
    const { acts, messages } = now.record;
    const texts = acts.map((act) => shown(() => openAct(act)));
    messages.forEach((_, number) => texts.push(shown(() => openMessages([number]))));
    document.querySelector("#sheet").close();
    return JSON.stringify(texts.join());
}"""
FORGERIES = 40
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def claim(tmp_path_factory):
    path = tmp_path_factory.mktemp("claim") / "audit.db"
    with Ledger(path) as ledger:
        play_claim(ledger)
    return path


def choose(page, window):
    page.locator("#rows").get_by_role("link", name=window, exact=True).click()


def read_turns(page, turns):
    return list(map(json.loads, page.evaluate(READ_TURNS, list(turns))))


def numbers_in(label):
    first, *last = map(int, re.findall(r"\d+", label))
    return range(first, max([first, *last]) + 1)


def assert_shows_every_view(page, window):
    form, turns = FORMATS[window.format], range(window.status().turns)
    assert turns
    assert "cannot be read" not in page.inner_text("#facts")
    for turn, shown in zip(turns, read_turns(page, turns), strict=True):
        view = window.view(turn)
        assert json.loads(shown["request"]) == json.loads(wire_text(view.request()))
        blocks = form.read_system(view.system)
        blocks += [block for message in view.messages for block in form.read(message).blocks]
        texts = [block.text for block in blocks if block.kind not in ("result", "media")]
        assert window.policy.alternate or shown["texts"] == texts
        assert f"{view.tokens:,} token" in shown["answer"]
        missing = {number for label, status in shown["missing"] if status != "Erased" for number in numbers_in(label)}
        assert missing.isdisjoint(view.numbers)


def test_each_turn_is_shown_exactly_as_the_model_saw_it_in_every_format(path, visit):
    with Ledger(path) as ledger:
        for form in FORMATS:
            window = play_claim(ledger, form, form)
            window.advance(user("2**70 \ud83d", form), tools=[{"name": "pay", "maximum": 2**70, "9": 1.0, "1": []}])
            window.advance(user("Go on.", form), system=[FORMATS[form].text_part("Be brief.")], tools=[])
            window.advance(user("And on.", form), system="")
        with visit(report_page(path).html) as page:
            for form in FORMATS:
                choose(page, form)
                assert_shows_every_view(page, ledger.window(form))


def test_the_exact_request_has_merged_messages_fillers_and_bytes(path, visit):
    with Ledger(path) as ledger:
        chat = ledger.window("chat", Policy(budget=900, alternate=True))
        chat.advance(user("a"), user("b"), *exchange("openai-chat", ("c", "read", {}, "r")), user("c"), system="s")
        converse = ledger.window("converse", Policy(budget=9000), "bedrock-converse")
        picture = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}
        converse.advance(user([picture]), user([{"text": "a"}]), tools={"tools": [], "toolChoice": {"auto": {}}})
        with visit(report_page(path).html) as page:
            for window in (chat, converse):
                choose(page, window.id)
                assert_shows_every_view(page, window)


@needs_data
def test_each_turn_of_a_real_conversation_is_shown_exactly(path, visit):
    with Ledger(path) as ledger:
        for file in TRANSCRIPTS:
            if file.stem in ("coding-07", "airline-01", "terminal-02"):
                form, messages = transcript(file)
                play(ledger.window(file.stem, Policy(budget=5000), form), messages)
        with visit(report_page(path).html) as page:
            for name in ledger.windows():
                choose(page, name)
                assert_shows_every_view(page, ledger.window(name))


@pytest.mark.parametrize("seed", range(3))
def test_any_history_is_shown_exactly_and_every_absence_has_its_cause(path, visit, seed):
    walk(path, seed, steps=120)
    with Ledger(path, read_only=True) as ledger, visit(report_page(path, "w").html) as page:
        window = ledger.window("w")
        assert_shows_every_view(page, window)
        page.evaluate(OPEN_ALL)
        lives = page.evaluate("now.record.messages.map(({ life }) => life.map((step) => [step.status, !!step.act]))")
        assert {status for life in lives for status, caused in life if not caused} <= {"kept", "pinned"}
        alike = {"recalled": "kept", "part": "pruned", "summarised": "pruned", "shortened": "excerpted"}
        for number, life in enumerate(lives):
            told, drawn = window.explain(number).status, life[-1][0]
            assert alike.get(drawn, drawn) == alike.get(told, told)


def test_typing_a_turn_answers_what_was_missing_who_removed_it_and_under_which_policy(claim, visit):
    with Ledger(claim, read_only=True) as ledger:
        first, second = (policy.hash[:8] for policy in ledger.window(WINDOW).lineage())
    with visit(report_page(claim).html) as page:
        assert page.inner_text("#verdict-title").endswith("Verified")
        page.keyboard.type("t5\n")
        answer = page.text_content("#answer")
        assert re.search(f"9 of 11 messages in full.*2 pruned.*claims-model.*policy 1 {first}", answer)
        assert page.locator("#answer").bounding_box()["y"] < 200
        assert all(part in page.inner_text("#missing") for part in ("5–6", "Frost overnight", "no longer needed"))
        assert "Frost overnight" not in page.inner_text("#seen")
        page.keyboard.type("t14\n")
        assert "Policy 2 was in force" in page.inner_text("#answer")
        assert (first in page.inner_text("#missing"), second in page.inner_text("#missing")) == (True, False)
        changed = page.locator("#policies tbody td").all_inner_texts()
        assert (changed[0].split()[0], *changed[1:]) == ("budget", "1500", "2000")
        assert "Dismissed by supervisor" in page.inner_text("#attention")
        page.click("#missing header button")
        page.click("#sheet summary")
        assert first in page.inner_text("#sheet details dl")


def test_a_prune_shows_its_reason_and_its_denominator(claim, visit):
    with Ledger(claim, read_only=True) as ledger:
        prunes = [record.event for record in ledger.window(WINDOW).records() if record.event.name == "pruned.1"]
    place, prune = next((place, prune) for place, prune in enumerate(prunes) if prune.cause == "budget")
    with visit(report_page(claim).html) as page:
        row = page.locator("#prunes .prune").nth(place)
        row.locator("summary").click()
        assert "over the budget of 1,500" in row.locator(".inside").inner_text()
        cells = [line.locator("td").all_inner_texts() for line in row.locator("tbody tr").all()]
    keys = [key_of(re.search(r"s?\d+", cell[1])[0]) for cell in cells]
    assert {
        key: int(cell[2].replace(",", "")) for key, cell in zip(keys, cells, strict=True)
    } == prune.denominator.scores
    assert {key for key, cell in zip(keys, cells, strict=True) if cell[5] != "Kept"} == dict(prune.removed).keys()
    assert sum(float(cell[4][:-1]) for cell in cells if "%" in cell[4]) == pytest.approx(100, abs=1)


def test_the_picture_draws_each_status_where_it_held(claim, visit):
    with visit(report_page(claim).html, "#turn=5") as page:
        paint = """(places) => places.map(([key, turn]) => {
            const row = plot.rows.findIndex(({ numbers }) => numbers[0] === key);
            const point = new DOMPoint(plot.x(turn + 0.5), plot.top + (row + 0.4) * plot.height);
            const paths = [...document.querySelectorAll("#picture path")];
            return paths.filter((path) => path.isPointInFill(point)).map((path) => path.classList[0]).join();
        })"""
        painted = page.evaluate(paint, [[0, 1], [0, 2], [5, 4], [5, 5], [5, 2], [9, 8], [17, 9]])
        assert painted == ["kept", "pinned", "kept", "pruned", "", "summarised", "excerpted"]
        fills = page.eval_on_selector_all("#legend rect", "(all) => all.map((each) => getComputedStyle(each).fill)")
        assert len(set(fills)) == len(fills) >= 5
        page.click("#picture", position={"x": page.evaluate("plot.x(8.5)"), "y": 200})
        assert page.inner_text("#turn-title").startswith("Turn 8 ")


def test_the_keyboard_alone_finds_a_message_and_moves_between_turns(claim, visit):
    with visit(report_page(claim).html, "#turn=3") as page:
        for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
            page.keyboard.press(key)
        assert page.inner_text("#turn-title").startswith("Turn 4 ")
        page.keyboard.type("/FROST  overnight, (")
        assert "0 matches" in page.inner_text("#found")
        page.keyboard.press("Backspace")
        assert "Kept, as of turn 4" in page.inner_text("#found")
        assert page.locator("#answer").bounding_box()["y"] < 200
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        assert all(part in page.inner_text("#sheet") for part in ("Message 6", "From turn 5", "claims-model"))
        page.keyboard.press("Escape")
        page.keyboard.press("Escape")
        assert not page.is_visible("#sheet") and not page.is_visible("#found")
        page.focus("#picture")
        page.keyboard.press("Home")
        assert page.get_attribute("#picture", "aria-valuenow") == "0"


def test_markup_stays_text_and_no_address_is_fetched(path, visit):
    def markup(where):
        return f"""</script></title></option><!--"'><i id="{where}">{{{{7*7}}}}&amp;</i><img src="{where}.png">"""

    places = ["window", "actor", "rule", "system", "schema", "user", "tool", "arguments", "result", "reason", "cost"]
    policy = Policy(budget=30_000, instructions=markup("rule"))
    pictures = [
        {"type": "image_url", "image_url": {"url": url}} for url in ("cat.png", f"data:image/png;base64,{PIXEL}")
    ]
    with Ledger(path) as ledger:
        window, by = ledger.window(markup("window"), policy), {"actor": markup("actor")}
        calls = exchange("openai-chat", ("c", markup("tool"), markup("arguments"), markup("result")))
        window.append(user(markup("user")), *calls)
        parts = [{"type": "text", "text": "pay \u202e\x1b[2J\U000e0041"}, *pictures]
        view = window.advance(user(parts), system=markup("system"), tools=[{"name": markup("schema")}], **by)
        window.propose(Proposal(policy_hash=view.policy_hash, turn=0, drop=[1], reason=markup("reason")), **by)
        window.amend(policy.changed(costs={"tools": {markup("cost"): 5}}), reason=markup("reason"), **by)
        window.advance(user("Go on."))
    with visit(report_page(path, policy=Policy(budget=9)).html, "#turn=0") as page:
        assert page.title() == f"Context report: {markup('window')}"
        assert markup("window") in page.inner_text("#findings")
        assert page.locator("#seen .code-point").all_inner_texts() == ["U+202E", "U+001B", "U+E0041"]
        assert page.eval_on_selector_all("img", "(all) => all.map((image) => image.naturalWidth)") == [1]
        page.click("#seen .tools summary")
        page.wait_for_selector("#seen .tools .text")
        page.fill("#search", "<i id=")
        shown = json.loads(page.evaluate(OPEN_ALL)) + page.inner_text("body")
        assert [place for place in places if f'<img src="{place}.png">' not in shown.replace('\\"', '"')] == []
        assert page.locator("i[id], img[src$=png]").count() == 0


def test_the_page_forbids_itself_requests_and_markup(claim, browser, tmp_path):
    (tmp_path / "report.html").write_text(report_page(claim).html)
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        blocked = page.evaluate("""() => new Promise((done) => {
            const found = new Set();
            const note = (event) => found.add(event.effectiveDirective).size > 2 && done([...found]);
            addEventListener("securitypolicyviolation", note);
            setTimeout(() => done([...found]), 10000);
            fetch("data:,").catch(() => {});
            document.body.append(Object.assign(new Image(), { src: "report.html" + "?" }));
            try { document.body.innerHTML = "<b>"; } catch {}
        })""")
    assert sorted(blocked) == ["connect-src", "img-src", "require-trusted-types-for"]


def test_the_page_in_a_bundle_shows_the_chosen_messages_and_marks_the_rest(path, tmp_path, visit):
    with Ledger(path) as ledger:
        play_claim(ledger)
        ledger.export(WINDOW, tmp_path / "some.zip", content=[2, 5])
    with (
        zipfile.ZipFile(tmp_path / "some.zip") as bundle,
        visit(bundle.read("report.html").decode(), "#turn=3") as page,
    ):
        assert page.inner_text("#verdict-title").endswith("Not verified here")
        assert (page.locator("#seen .message").count(), page.locator("#seen .absent").count()) == (8, 6)
        assert all(text in page.inner_text("#seen") for text in (ACCOUNT, "Calls the tool weather"))
        assert "not in this copy" in read_turns(page, [3])[0]["request"]


def test_a_bundle_with_its_text_shows_every_turn_exactly(path, tmp_path, visit):
    with Ledger(path) as ledger:
        window = play_claim(ledger)
        ledger.export(WINDOW, tmp_path / "all.zip", content="all")
        with visit(report_page(tmp_path / "all.zip", key=ledger.key).html) as page:
            assert page.inner_text("#verdict-title").endswith("Verified")
            assert_shows_every_view(page, window)


def test_a_page_without_text_still_says_who_removed_what(claim, visit):
    with visit(report_page(claim, text=False).html, "#turn=5") as page:
        assert all(part in page.inner_text("#missing") for part in ("5–6", "claims-model", "text withheld"))
        assert "not in this copy" in page.inner_text("#seen")
        page.evaluate(OPEN_ALL)


@pytest.mark.parametrize("erased", [[2, 10], None])
def test_erased_text_is_marked_as_seen_then_and_gone_now(path, visit, erased):
    with Ledger(path) as ledger:
        window = play_claim(ledger)
        ledger.erase(WINDOW, erased, actor="privacy", reason="Asked for.")
        window.advance(user("Is it gone?"))
        with visit(report_page(path).html, "#turn=1") as page:
            assert "The model saw the original here" in page.inner_text("#seen")
            assert "Nothing" in page.inner_text("#answer")
            assert_shows_every_view(page, window)
            assert "erasure by privacy" in page.inner_text("#answer")
            assert "The model saw the original here" not in page.inner_text("#seen")


def test_an_observed_pruner_is_named_and_its_violations_lead_the_page(path, visit):
    with Ledger(path) as ledger:
        play_claim(ledger)
        window, said = ledger.window("watched", Policy(budget=900)), [user("Never delete the backups.")]
        for turn in range(4):
            window.observe([*[user("Earlier talk was cut.")] * (turn > 1), *said[-3:]], actor="last-three")
            said += [assistant(f"Answer {turn}."), user(f"Question {turn}?")]
        with visit(report_page(path).html) as page:
            choose(page, "watched")
            assert "violation" in page.inner_text("#summary")
            page.wait_for_selector("#attention .violation")
            assert "left out the user's own words" in page.inner_text("#attention")
            assert_shows_every_view(page, window)
            assert "observed pruner (last-three)" in page.inner_text("#answer")
            assert all(part in page.inner_text("#missing") for part in ("Never delete the backups.", "judged against"))


def test_a_broken_record_is_drawn_as_far_as_it_goes_and_altered_text_is_not(path, visit):
    with Ledger(path) as ledger:
        cut = play_claim(ledger).records()[30].version
    with editing(path) as db:
        where = "WHERE originator_id = ? AND originator_version = ?"
        db.execute(f"DELETE FROM stored_events {where}", (f"w/{WINDOW}", cut))
        db.execute(f"UPDATE stored_events SET state = zeroblob(60) {where}", (f"e/{WINDOW}", 4))
    with visit(report_page(path).html) as page:
        assert page.inner_text(".seal").endswith("Broken")
        assert f"event {cut} is missing" in page.inner_text("#findings")
        assert "cannot be read past event" in page.inner_text("#facts")
        assert "does not match the record" in page.inner_text("#seen")


def test_no_forged_number_stops_the_page_from_being_drawn(claim, visit):
    class Forging:
        """Window n is the claim with one number changed."""

        def __init__(self, source):
            self._source = source

        def rows(self, stream):
            rng, rows = random.Random(stream), list(self._source.rows(f"w/{WINDOW}"))
            name = rng.choice(sorted({row.name for row in rows}))
            place = rng.choice([place for place, row in enumerate(rows) if row.name == name])
            data, number = rows[place].data, rng.choice([b"0", b"3", b"-1", b"-7", b"99", b"2000000000", b"9" * 30])
            found = rng.choice(list(re.finditer(rb"(?<=[:,\[])-?\d+", data)))
            rows[place] = rows[place]._replace(data=data[: found.start()] + number + data[found.end() :])
            return iter(rows)

        def evidence(self, origin, window):
            return self._source.evidence(origin, WINDOW)

    report = verify(claim)
    report.windows = dict.fromkeys(map(str, range(FORGERIES)), report.windows[WINDOW])
    with open_source(claim) as (source, origin), visit(render(Forging(source), origin, report)) as page:
        drawn = f"(n) => (chooseWindow(ROWS[n]), ({OPEN_ALL})(), !now.record.readable)"
        stopped = [page.evaluate(drawn, n) for n in range(FORGERIES)]
    assert set(stopped) == {False, True}


def test_a_window_with_no_turn_says_so(path, visit):
    with Ledger(path) as ledger:
        ledger.window("w", Policy(budget=900)).append(user("Hello."))
    with visit(report_page(path).html, "#turn=3") as page:
        assert "not been called yet" in page.inner_text("#turn")
        assert "After the last turn" in page.evaluate(OPEN_ALL)


def test_a_long_window_draws_little_until_it_is_printed(path, visit):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=1500))
        for turn in range(300):
            last = window.advance(assistant(filler(turn, 100)), user(filler(turn + 0.5, 900 if turn == 299 else 20)))
    with visit(report_page(path, depth="chain").html, width=400) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        ending, absent = last.messages[-1]["content"][-20:], 600 - sum(n is not None for n in last.numbers)
        assert (ending in page.inner_text("#seen"), page.locator("#missing li").count() < absent) == (False, True)
        page.check("#zoom")
        assert page.evaluate("[plot.first, plot.end]") == [240, 300]
        assert page.pdf().startswith(b"%PDF")
        assert (ending in page.inner_text("#seen"), page.locator("#missing li").count()) == (True, absent)
        page.emulate_media(media="print")
        assert [page.is_visible(part) for part in ("#bar", "#slider", "h1", "#picture")] == [False, False, True, True]
