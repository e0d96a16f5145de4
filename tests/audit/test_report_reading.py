"""The report as an auditor reads it: the answer, many windows, links, search, the keyboard, a phone and paper."""

import io
import re
from collections import Counter
from unittest import mock

import pypdf
import pytest

from provenance_es import InputError, Ledger, Policy, Proposal, Reply, report_page
from provenance_es.cli.verdict import describe
from tests.support.command import run
from tests.support.eventful import WINDOW, play_claim
from tests.support.talk import assistant, exchange, filler, user
from tests.support.tamper import editing

RULE = "Never ship to the old address."
DAY, JANUARY = 86_400 * 10**6, 1_767_268_800 * 10**6
ODD = 'z & "5" #turn=1'
PLACE = "[document.querySelector('#window-name').textContent, document.querySelector('#turn-title').textContent]"


def order(ledger, name, day, model="small-1", **tags):
    """Four turns, on a day of January 2026."""
    with mock.patch("provenance_es.writer.aggregate.now", lambda: JANUARY + (day - 1) * DAY):
        window = ledger.window(name, Policy(budget=4000 + 1000 * (model != "small-1")), tags=tags)
        for turn, words in enumerate([f"Where is the parcel of {name}?", RULE, 'It says "held at depot".', "Thanks."]):
            window.advance(user(words), settings={"model": model, "temperature": 0, "seed": 2**63 - 1})
            reply = Reply([assistant(f"Answer {turn}.")], model=model, input_tokens=1200 + turn, output_tokens=7)
            window.append(reply)
        return window


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "audit.db"
    with Ledger(path) as ledger:
        for day in (1, 2, 10):
            order(ledger, f"order-{day}", day, "large-2" if day == 2 else "small-1", customer=f"c-{day}")
        losing = order(ledger, ODD, 20)
        losing.rewind(2, actor="support", reason="Start again.")
        losing.advance(user("Is it here?"))
        play_claim(ledger)
        ledger.window("order-10").hold(actor="legal", reason="Dispute.")
    return path


@pytest.fixture(scope="module")
def html(fleet):
    return report_page(fleet).html


def listed(page):
    return page.locator("#rows tbody a").all_inner_texts()


def in_sight(page, selector):
    return 0 <= page.locator(selector).first.bounding_box()["y"] < page.viewport_size["height"] - 20


def tab_to(page, selector, most):
    for _ in range(most):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"{selector} is more than {most} stops away")


def test_the_page_opens_on_which_words_were_lost_when_and_how(fleet, visit):
    html, report = report_page(fleet, ODD)
    with visit(html) as page:
        assert page.inner_text("h1") == "Some of the user's words were lost"
        row = page.locator("#losses tbody tr").first
        assert all(part in row.inner_text() for part in ("User's rule", RULE, "Turn 4", "By a rewind, which a named"))
        assert in_sight(page, "#losses tbody tr")
        first = page.inner_text("#verdict")
        headline, *sentences = describe(report).split("\n  ")[0].splitlines()
        assert len(sentences) > 1
        assert all(sentence in first for sentence in (headline.partition(": ")[2], *sentences))
        assert ("Names and times" in first, "depth" in first) == (True, False)


def test_the_page_counts_the_losses_that_verify_counts(path, visit, version):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=600))
        for turn in range(30):
            window.advance(assistant(filler(turn, 30)), user(f"Always keep crate {turn} dry. {filler(-turn, 20)}"))
    html, report = report_page(path)
    with visit(html) as page:
        assert report.losses["rule"] > 5
        assert Counter(page.evaluate("now.record.losses.map((loss) => loss.kind)")) == report.losses
        page.check("#own")
        assert set(page.locator("#missing li .line > .muted").all_inner_texts()) == {"User"}


def test_no_loss_is_claimed_to_be_checked_unless_it_was(fleet, visit):
    with visit(report_page(fleet, "order-1").html) as page:
        assert page.inner_text("h1") == "None of the user's words were lost"
    assert "own account, unchecked" in report_page(fleet, "order-1", depth="chain").html.split("</h1>")[0]


def test_an_excerpt_that_spares_the_users_words_is_no_loss(path, visit):
    result = {"type": "tool_result", "tool_use_id": "c", "content": filler(1, 3000)}
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]}
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=900), "anthropic")
        window.advance(user("Read it."), call, user([result, {"type": "text", "text": RULE}]))
    with visit(report_page(path).html) as page:
        assert page.inner_text("h1").startswith("None")
        assert all(part in page.inner_text("#missing") for part in ("Excerpted", "Not a loss"))


def test_a_turn_shows_its_call_and_the_request_that_it_answers(path, visit):
    with Ledger(path) as ledger:
        window = order(ledger, "w", 1)
        window.advance(user("And now?"), *(assistant(f"Step {n}.") for n in range(200)))
        window.failed(TimeoutError())
    with visit(report_page(path).html) as page:
        assert all(part in page.inner_text("#answer") for part in ("And now?", "The call failed"))
        assert "Step 199." in page.inner_text("#seen")
        page.fill("#jump", "1")
        call = ("small-1", "temperature: 0", f"seed: {2**63 - 1}", "1,201 tokens in, 7 out", RULE)
        assert [part for part in call if part not in page.inner_text("#answer")] == []
        assert "The event" not in page.inner_text("#others")


def test_openings_copies_and_notes_are_told_from_what_was_said(path, visit):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=1500))
        found = f"billing_db7 listens on port 5433. {filler(-1, 20)}"
        window.advance(user("Plan the move."), *exchange("openai-chat", ("c", "read", {}, found)))
        for turn in range(14):
            ask = f"Always label box {turn}." if turn < 2 else f"What is in shelf_{turn}?"
            window.advance(assistant(f"Step {turn} is done. {filler(turn, 900)}"), user(ask))
        view = window.view()
        window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, drop=[1]), actor="model")
        window.advance(assistant("Fine."), user("Which port does billing_db7 listen on?"))
    with visit(report_page(path).html) as page:
        page.evaluate("unfoldForPrint()")
        seen = page.inner_text("#seen")
        assert [part for part in ("Opening only", "Note added by the library", "a copy of") if part not in seen] == []
        assert "Excerpted" not in seen
        steps = "now.record.messages.flatMap(({ life }) => life).filter((step) => step.status === 'pruned')"
        assert page.evaluate(f"{steps}.filter((step) => !step.act).length") == 0


def test_the_table_of_windows_sorts_filters_and_searches(html, visit):
    with visit(html) as page:
        assert page.inner_text("h1") == "Some of the user's words were lost, in 1 of 5 windows"
        assert (listed(page)[0], page.is_visible("#turn"), in_sight(page, "#rows tbody tr")) == (ODD, False, True)
        page.click("th button:text-is('Window')")
        assert listed(page) == [WINDOW, "order-1", "order-2", "order-10", ODD]
        page.click("th button:text-is('Window')")
        assert listed(page)[0] == ODD
        chosen = ("lost", "words", ODD), ("state", "held", "order-10"), ("model", "large-2", "order-2")
        for name, value, found in chosen:
            page.select_option(f"[name={name}]", value)
            assert (listed(page), page.locator("#chart rect").count()) == ([found], 1)
            page.click("text=Clear the filters")
        page.locator("#chart rect").first.click()
        assert set(listed(page)) == {"order-1", "order-2"}
        page.fill("[name=find]", "CUSTOMER=c-2")
        page.wait_for_url(re.compile("c-2"))
        page.reload()
        assert (listed(page), page.input_value("[name=from]")) == (["order-2"], "2026-01-01")


def test_a_broken_window_leads_the_table(path, visit):
    with Ledger(path) as ledger:
        for day in (1, 2):
            order(ledger, f"order-{day}", day)
    with editing(path) as db:
        db.execute("UPDATE stored_events SET state = zeroblob(60) WHERE originator_id = 'e/order-1'")
    with visit(report_page(path).html) as page:
        assert "cannot show what was lost" in page.inner_text("h1")
        assert listed(page) == ["order-1", "order-2"]
        assert page.locator("#rows td:last-child").all_inner_texts() == ["Broken", "Verified"]


def test_every_link_keeps_the_window_and_the_turn_through_a_reload(html, visit):
    with visit(html) as page:
        page.locator("#rows").get_by_role("link", name=WINDOW).click()
        page.keyboard.type("t14\n")
        chosen = [WINDOW, f"Turn 14 of 0–20 in {WINDOW}"]
        links = page.locator("a[data-to]:visible")
        assert links.count() > 15
        for link in links.all():
            part, href = link.get_attribute("data-to"), link.get_attribute("href")
            link.click()
            assert (page.evaluate(PLACE), in_sight(page, f"#{part}"), page.url.endswith(href)) == (chosen, True, True)
        for part in ("fleet", "turn", "prunes"):
            page.click(f"#bar [data-to={part}]")
            page.reload()
            assert (page.evaluate(PLACE), in_sight(page, f"#{part}")) == (chosen, True)
        press = """() => [...document.querySelectorAll("main .of-window .link, main .of-record .link")].map((link) => {
            link.click();
            return document.querySelector("#window-name").textContent;
        })"""
        assert set(page.evaluate(press)) == {WINDOW}


def test_an_address_names_its_window_whatever_the_id_and_never_shows_another(html, visit):
    with visit(html, "#window=order-7&turn=1") as page:
        assert ("no window order-7" in page.inner_text("#astray"), page.is_visible("#turn")) == (True, False)
        for name in ("order-2", ODD):
            page.locator("#rows").get_by_role("link", name=name).click()
            page.reload()
            assert page.inner_text("#window-name") == name
        page.go_back()
        page.wait_for_selector("#window-name:text-is('order-2')")


def test_the_keyboard_alone_goes_from_the_table_to_a_hit_in_another_window(html, visit):
    with visit(html) as page:
        tab_to(page, "[name=find]", 8)
        page.keyboard.type("claim")
        tab_to(page, "#rows tbody a", 32)
        page.keyboard.press("Enter")
        page.keyboard.type("t14\n")
        tab_to(page, "[data-to=absent]", 8)
        page.keyboard.press("Enter")
        tab_to(page, "#missing button", 2)
        page.keyboard.type("/parcel of order-2")
        tab_to(page, ".hit", 1)
        page.keyboard.press("Enter")
        assert "in order-2" in page.inner_text("#sheet-title")
        assert page.inner_text("#sheet mark") == "parcel of order-2"
        page.keyboard.press("Escape")
        page.keyboard.press("Tab")
        assert not page.is_visible("#found")
        page.focus("#rows .scrolls")
        page.keyboard.press("ArrowLeft")
        assert page.evaluate(PLACE) == ["order-2", "Turn 3 of 0–3 in order-2"]


@pytest.mark.parametrize("query", ['"held at depot"', "says “held at depot”"])
def test_quotation_marks_do_not_hide_a_match(html, visit, query):
    with visit(html) as page:
        page.fill("#search", query)
        assert "4 matches in 4 windows" in page.inner_text("#found")


def test_a_search_says_what_it_could_not_read(fleet, visit):
    html = report_page(fleet, text=False).html
    assert "c-10" not in html
    with visit(html) as page:
        page.fill("#search", "parcel")
        assert "0 matches. This page was drawn without text" in page.inner_text("#found")


def test_a_hit_in_a_long_message_shows_the_match_and_when_it_left(path, visit):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=20_000))
        view = window.advance(user("Go."), assistant(f"{filler(1, 3000)} needle {filler(2, 3000)}"), user("On."))
        window.propose(Proposal(policy_hash=view.policy_hash, turn=0, drop=[1]), actor="model")
        window.advance(assistant("Yes."), user("More."))
    with visit(report_page(path).html, "#turn=0") as page:
        page.keyboard.type("/needle\n")
        assert in_sight(page, "#sheet mark") and in_sight(page, "#sheet-head button")
        page.click("#sheet-head button")
        assert page.inner_text("#turn-title").startswith("Turn 1 ")


def test_an_erasure_is_put_down_to_whoever_erased_and_leaves_no_tag(path, visit):
    with Ledger(path) as ledger:
        play_claim(ledger)
        ledger.window(WINDOW, tags={"customer": "ann-4711"})
        assert "ann-4711" in ledger.report()
        ledger.erase(WINDOW, actor="privacy", reason="Asked for.")
    html = report_page(path).html
    assert [text for text in ("ann-4711", "landlord", "Saves room") if text in html] == []
    with visit(html, "#turn=3") as page:
        assert page.inner_text("h1").endswith("other than by erasure")
        refusal = page.inner_text("#attention .refusal")
        assert re.search("Proposed by claims-model.*later erased by privacy", refusal, re.DOTALL)
        assert re.search("Raised by.*Dismissed by supervisor", page.inner_text("#attention .escalation"), re.DOTALL)
        assert all(part in page.inner_text("#seen") for part in ("no longer exact", "was never sent"))


def test_a_page_past_its_size_lists_every_window_and_says_what_it_leaves_out(fleet, tmp_path, visit):
    done = run("report", fleet, "--megabytes", "0", "--out", tmp_path / "small.html")
    assert (done.status, "lists 5 windows, and holds 1 of them in full" in done.out) == (0, True)
    html = (tmp_path / "small.html").read_text()
    assert (RULE in html, "landlord" in html) == (True, False)
    with visit(html, f"#window={WINDOW}&turn=3") as page:
        assert (len(listed(page)), "holds 1 of them in full" in page.inner_text("#extent")) == (5, True)
        assert f"--out window.html {WINDOW}" in page.inner_text("#facts")
        assert (page.is_visible("#turn"), in_sight(page, "#window")) == (False, True)
        page.fill("#search", "landlord")
        assert "Of 4 windows the page holds only the row" in page.inner_text("#found")
    with pytest.raises(InputError, match="megabytes"):
        report_page(fleet, megabytes=-1)


def test_markup_in_a_tag_a_model_or_a_setting_stays_text(path, visit):
    markup = "</script><i id=x>&amp;"
    with Ledger(path) as ledger:
        order(ledger, "other", 1)
        window = ledger.window(markup, Policy(budget=900), tags={"note": markup})
        window.advance(user("Hi."), settings={"model": markup, "user": markup})
    with visit(report_page(path).html) as page:
        assert page.inner_text("#rows").count(markup) >= 2
        page.click("#rows tbody a")
        assert (page.inner_text("#answer").count(markup), page.locator("i[id]").count()) == (2, 0)


def test_a_phone_shows_readable_labels_every_column_and_a_way_to_what_was_missing(html, visit):
    with visit(html, f"#window={WINDOW}&turn=14", width=390, height=800) as page:
        assert in_sight(page, "[data-to=absent]")
        page.click("[data-to=absent]")
        assert in_sight(page, "#missing li")
        page.locator("#prunes summary").last.click()
        page.wait_for_selector("#prunes td")
        right = "(all) => Math.max(...all.map((each) => each.getBoundingClientRect().right))"
        assert page.locator("td, #bar *, svg text").evaluate_all(right) <= 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        least = "(all) => Math.min(...all.map((each) => each.getBoundingClientRect().height))"
        assert page.locator("svg text").evaluate_all(least) >= 11


def test_one_turn_is_printed_alone_under_its_windows_name(html, visit):
    with visit(html, f"#window={WINDOW}&turn=14") as page:
        page.evaluate("window.print = () => {}; null")
        page.click("#print")
        sheets = [sheet.extract_text() for sheet in pypdf.PdfReader(io.BytesIO(page.pdf())).pages]
    assert 1 < len(sheets) < 6
    assert all(f"Window {WINDOW}, turn 14" in sheet and "order-1" not in sheet for sheet in sheets)
    assert "Other recorded acts" not in "".join(sheets)
