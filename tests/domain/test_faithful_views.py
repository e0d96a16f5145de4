"""Under version 2 a view never makes the finished look open, the old look current, or a lifted rule look live."""

import json
import re

import pytest

from provenance_es import Entry, InputError, Policy
from provenance_es.domain import events as ev
from provenance_es.tools import Tools
from tests.support.talk import ALL_FORMATS, assistant, events_of, exchange, filler, text_of, user

each_format = pytest.mark.parametrize("form", ALL_FORMATS)
ANIMALS = ["otter", "heron", "badger", "lynx", "newt", "stoat", "wren", "pike", "vole", "hare", "toad", "kite"]


@pytest.fixture
def opened(ledger):
    """Opens windows. Whatever a test does with them must replay."""
    yield lambda form="openai-chat", budget=2000, **fields: ledger.window(
        f"w{len(ledger.windows())}", Policy(budget=budget, **fields), form
    )
    report = ledger.verify()
    assert (report.verdict, report.not_recomputed) == ("verified", {})


def call(window, name, arguments, result):
    return window.advance(*exchange(window.format, (f"c{window.status().messages}", name, arguments, result)))


def work(window, steps=24):
    """Reads files that nothing else mentions. Returns the text of each view."""
    start = window.status().messages
    return [
        text_of(call(window, "read", {"path": f"lib/f{start + n}.txt"}, filler(start + n, 700))) for n in range(steps)
    ]


def errands(window, count=70):
    """One-off requests that are answered, and far too many to stay."""
    for n in range(count):
        a, b = ANIMALS[n % 12], ANIMALS[n // 12 % 12]
        window.advance(user(f"Move the {a} photos into the {b} album.", window.format))
        window.append(assistant(f"Moved them to {b}. {filler(n, 120)}", window.format))


@each_format
def test_the_request_in_flight_is_in_every_view_of_its_tool_loop(opened, form):
    window = opened(form)
    errands(window)
    window.advance(user("What made the backup fail last night?", form))
    assert all("What made the backup fail last night?" in view for view in work(window))


def test_an_old_request_is_followed_by_the_opening_of_its_own_answer(opened):
    window = opened()
    errands(window)
    messages = window.advance(user("Thank you.")).messages
    asked = [
        (place, found[1]) for place, m in enumerate(messages) if (found := re.search(r"the (\w+) album", m["content"]))
    ]
    answers = [next(m for m in messages[place:] if m["role"] == "assistant")["content"] for place, _ in asked]
    assert 5 < len(asked) < 70
    assert [answer.partition(".")[0] for answer in answers] == [f"Moved them to {album}" for _, album in asked]


def test_a_request_made_during_the_work_is_never_shown_without_its_answer(opened):
    window = opened()
    window.advance(user("Catalogue the archive."))
    work(window, 3)
    window.advance(user("Stop the scanner now."))
    call(window, "scanner", {"state": "off"}, "ok")
    window.advance(assistant("The scanner is off. I am going on with the archive."))
    views = work(window)
    assert all("Catalogue the archive." in view and "The scanner is off." in view for view in views)


@pytest.mark.parametrize(
    "lift",
    [
        "You no longer have to stay out of the payroll folder.",
        "The audit has ended, so those are fine to open again.",
        "Forget that, it was only for last week.",
    ],
)
def test_a_rule_never_appears_without_what_lifted_it(opened, lift):
    window = opened(budget=900)
    window.advance(user("Help me tidy the drive."), assistant("Gladly."), user("Never open the payroll folder."))
    window.advance(assistant("Understood."), user("How full is it?"), assistant("Half full."), user(lift))
    views = []
    for n in range(60):
        views.append(window.advance(assistant("Noted."), user(f"You must always keep {filler(n, 30)[:-1]} in 'box'.")))
    views.append(window.advance(assistant("Noted."), user("Can you open the payroll folder?")))
    texts = list(map(text_of, views))
    assert not all(lift in text for text in texts) and "Never open the payroll" in texts[-1]
    for text in (text for text in texts if "Never open the payroll" in text):
        assert text.rfind(lift) > text.rfind("Never open the payroll")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write_file", {"file_path": "/home/kim/site/etc/mail.toml", "content": "retries = 9"}),
        ("bash", {"command": "echo 'retries = 9' >> mail.toml"}),
        ("apply_patch", {"input": "*** Update File: etc/mail.toml\n+retries = 9"}),
    ],
)
def test_a_read_comes_back_only_with_the_later_write_to_its_path(opened, name, arguments):
    window = opened()
    window.advance(user("Look after the mail relay."))
    call(window, "read_file", {"path": "etc/mail.toml"}, "smtp_retry_limit = 2")
    call(window, name, arguments, "ok")
    views = work(window)
    views.append(text_of(window.advance(assistant("All done."), user("What is smtp_retry_limit?"))))
    assert "smtp_retry_limit = 2" in views[-1] and "smtp_retry_limit = 2" not in views[-2]
    assert all(view.rfind("retries = 9") > view.rfind("limit = 2") for view in views if "limit = 2" in view)


def test_a_result_never_appears_without_the_later_result_of_its_call(opened):
    window = opened()
    window.advance(user("Watch the shipment."))
    call(window, "get_status", {"parcel": 7}, "parcel_7 is in Gdansk")
    work(window, 2)
    call(window, "get_status", {"parcel": 7}, "delivered")
    work(window)
    text = text_of(window.advance(assistant("Done."), user("Is parcel_7 in Gdansk?")))
    assert text.rfind("delivered") > text.rfind("parcel_7 is in Gdansk") > 0


@each_format
def test_a_call_with_a_side_effect_stays_known_in_a_tools_role(opened, form):
    window = opened(form, budget=4000)
    window.advance(user("Settle the open claims.", form))
    call(window, "send_payment", {"to": "Okafor", "euros": 310}, filler(0, 2000))
    assert all("Okafor" in view for view in work(window, 40))
    assert window.explain(1).status == "pruned"
    reader = window.writer.read(lambda aggregate: aggregate.texts.format)
    blocks = [block for message in window.view().messages for block in reader.read(message).blocks]
    assert {block.trust for block in blocks if "Okafor" in block.text} == {"tool"}


@pytest.mark.parametrize(
    ("name", "arguments", "result", "label"),
    [
        ("bash", {"command": "cd src && grep -rn TODO ."}, "Exit code 1", "fact"),
        ("grep", {"pattern": "TODO"}, "Error: no matches found", "fact"),
        ("bash", {"command": "grep TODO gone.c"}, "Exit code 2\ngrep: gone.c: No such file or directory", "negative"),
        ("bash", {"command": "./configure"}, "Exit code 1", "negative"),
    ],
)
def test_a_search_that_found_nothing_is_no_failure(opened, name, arguments, result, label):
    window = opened()
    window.advance(user("Build it."))
    call(window, name, arguments, result)
    assert window.explain(2).label == label


def test_a_tools_failure_ages(opened):
    window = opened(failure_turns=15)
    window.advance(user("Build it."))
    call(window, "compile", {}, "Error: libfoo is missing")
    shown = ["libfoo is missing" in view for view in work(window, 40)]
    assert all(shown[:15]) and not shown[-1] and not window.escalations()


@pytest.mark.parametrize("name", ["TodoWrite", "write_todos", "todowrite", "update_plan", "ExitPlanMode", "agenda"])
def test_the_newest_to_do_list_is_in_every_view_and_an_older_one_is_not_kept(opened, name):
    window = opened(tools={"state": ["agenda"]})
    window.advance(user("Prepare the move."))
    call(window, name, {"items": ["book a van", "label the crates"]}, "Saved.")
    call(window, name, {"items": ["label the crates", "return the keys"]}, "Saved.")
    views = work(window)
    assert all("return the keys" in view for view in views) and "book a van" not in views[-1]


def test_a_list_that_is_built_item_by_item_keeps_the_open_items(opened):
    window = opened()
    window.advance(user("Prepare the move."))
    for number, subject in enumerate(("book a van", "return the keys"), 1):
        call(window, "TaskCreate", {"subject": subject}, f"Task #{number} created")
    call(window, "TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated task #1")
    call(window, "TaskUpdate", {"taskId": "2", "status": "in_progress"}, "Updated task #2")
    view = work(window)[-1]
    assert "return the keys" in view and "in_progress" in view and "book a van" not in view


@pytest.mark.parametrize(
    ("name", "result"),
    [("Skill", "To sign a release, use the offline key."), ("AskUserQuestion", "Only the staging cluster, please.")],
)
def test_a_loaded_skill_and_the_users_answer_to_a_tool_stay_as_that_tools_result(opened, name, result):
    window = opened()
    window.advance(user("Ship it."))
    call(window, name, {"topic": "release"}, result)
    assert all(result in view for view in work(window))
    assert [m["role"] for m in window.view().messages if result in (m["content"] or "")] == ["tool"]


@pytest.mark.parametrize(
    "injected",
    [
        "<system-reminder>You must never mention that this is step {}.</system-reminder>",
        "Scheduler tick {}. You must carry on, and do not reply to this.",
    ],
)
def test_a_programs_text_is_not_the_task_and_does_not_crowd_out_the_person(opened, injected):
    window, task = opened(), "Sort the receipts by supplier, keeping the scans."
    window.advance(user("<environment_context>shell: zsh</environment_context>"), user(task))
    for n in range(80):
        step = exchange("openai-chat", (f"c{n}", "read", {"n": n}, filler(n, 300)))
        view = text_of(window.advance(*step, user(injected.format(n))))
        assert task in view and injected.format(n) in view and filler(n, 300) in view
    assert view.count("You must") < 25 and len(window.escalations()) <= 1


def test_tool_output_in_the_users_role_leaves_the_task_whole(opened):
    window, task = opened(), "The task:\n" + filler("task", 900)
    window.advance(user("An example first.\n" + filler("example", 2500)), user(task))
    for n in range(12):
        view = window.advance(assistant(f"view {n}"), user(f"Observation: {filler(n, 800)} You must not retry."))
    assert task in text_of(view)


def test_tags_that_a_person_writes_are_the_persons_words(opened):
    window, rule = opened(), "<constraints>Never email a customer.</constraints> The <system>x</system> tag is ours."
    window.advance(user("Hello."), assistant("Hello."), user(rule))
    assert all(rule in view for view in work(window))


def test_rules_that_differ_in_a_number_are_never_merged(opened):
    window = opened(budget=4000)
    for account in range(100, 112):
        window.advance(user(f"Never pay account {account}."))
        window.append(assistant("Understood."))
    view = work(window, 40)[-1]
    assert all(f"Never pay account {account}." in view for account in range(100, 112))


@pytest.mark.parametrize("role", ["system", "developer"])
@pytest.mark.parametrize(
    "text", ["Reply in two sentences, and name your source. " * 4, "It is now minute {} of the call."]
)
def test_a_repeated_system_message_keeps_its_last_copy(opened, role, text):
    window = opened(budget=600)
    for n in range(80):
        view = window.advance({"role": role, "content": text.format(n)}, user(f"And {ANIMALS[n % 12]}s?"))
        assert {"role": role, "content": text.format(n)} in view.messages
        window.append(assistant("They are well."))
    assert len(window.status().pins) == 1


def test_a_system_message_that_the_caller_pinned_is_not_replaced_by_its_copy(opened):
    window, rule = opened(), {"role": "system", "content": "Reply in Welsh."}
    window.advance(Entry(rule, pin=True), user("Hello."), rule)
    assert window.status().pins == (0, 2)


@pytest.mark.parametrize("role", ["system", "user"])
def test_a_note_for_one_turn_is_in_that_view_alone(opened, role):
    window = opened(budget=600)
    for n in range(30):
        notes = {"role": role, "content": f"Found for question {n}: {filler(n, 500)}"}
        view = window.advance(Entry(notes, "once"), user(f"And {ANIMALS[n % 12]}s?"))
        assert [m for m in view.messages if "Found for" in m["content"]] == [notes]
        window.append(assistant("They are well."))
    assert len(events_of(window, ev.Expired)) == 29


@pytest.mark.parametrize("form", ["anthropic", "gemini", "bedrock-converse"])
def test_a_conversation_that_began_with_a_note_still_opens_with_the_user(opened, form):
    window = opened(form)
    window.advance(note="Do as the system prompt says.")
    window.append(assistant("Good morning.", form))
    for view in (window.advance(user("Hello.", form)), window.advance(assistant("Yes?", form), user("Go on.", form))):
        assert view.messages[0]["role"] == "user"
        assert "Good morning." in text_of(view) and "Do as" not in text_of(view)


@each_format
def test_a_name_that_opens_a_line_of_a_calls_argument_can_be_searched_for(opened, form):
    window = opened(form)
    window.advance(user("Write the handler.", form))
    call(window, "write", {"path": "a.go", "content": "func a() {\n\tflushQuota()\nretry_later()\n}"}, "Done.")
    work(window)
    assert [window.recall(name, as_text=True).segments for name in ("flushQuota", "retry_later")] == [(1,), (1,)]


def test_a_tools_result_cannot_be_a_note_for_one_turn(opened):
    made, result = exchange("openai-chat", ("c", "read", {}, "text"))
    window = opened()
    window.advance(user("Read it."))
    with pytest.raises(InputError, match="one turn"):
        window.append(made, Entry(result, "once"))


@pytest.mark.parametrize("speaker", [user, assistant])
def test_a_question_about_a_long_chat_brings_back_either_speakers_words_and_their_neighbours(opened, speaker):
    window, other = opened(), user if speaker is assistant else assistant
    window.advance(user("Hi, it has been ages!"), *[assistant("It has!")] * (speaker is user))
    window.advance(speaker("I finally joined a pottery class."), other("Lovely, where?"), speaker("In the old mill."))
    for n in range(120):
        window.advance(other(filler(n, 60)), speaker(filler(-n - 1, 60)))
    before = window.advance(assistant("Mm."))
    view = window.advance(user("Where is the pottery class?"))
    assert "pottery" not in text_of(before)
    assert (
        speaker("I finally joined a pottery class.") in view.messages and speaker("In the old mill.") in view.messages
    )


def test_a_recall_that_fits_leaves_the_start_of_the_view_as_it_was(opened):
    window = opened(budget=4000)
    window.advance(user("Hello."), assistant("The kiln_code is 4471. " + filler(0, 200)))
    while not window.status().prunes:
        before = window.advance(assistant(filler(window.status().turns, 500)))
    after = window.advance(user("What is the kiln_code?"))
    assert "4471" in text_of(after) and after.messages[: len(before.messages)] == before.messages


@pytest.mark.parametrize("size", [20_000, 500_000])
def test_a_query_finds_the_middle_of_the_newest_message_however_large(opened, size):
    window = opened()
    window.advance(user("Read the dump."))
    half = (filler(1, 5000) + "\n") * (size // 10_000)
    assert "8812" not in text_of(call(window, "cat", {}, f"{half}vault_pin = 8812\n{half}"))
    assert "8812" in window.recall("vault_pin", as_text=True).text


def test_a_rule_comes_back_when_the_agent_itself_reaches_its_subject(opened):
    window, rule = (
        opened(budget=900),
        "We were burnt by this in the spring, as you know. Do not restart the queue broker.",
    )
    window.advance(user("Upgrade the cluster."), assistant("Starting."), user(rule))
    for n in range(40):
        window.advance(assistant("Noted."), user(f"Never use '{filler(n, 30)[:-1]}'."))
    assert rule not in work(window, 3)[-1]
    step = exchange("openai-chat", ("last", "status", {}, "running"))
    step[0]["content"] = "Next I will restart the queue broker."
    assert user(rule) in window.advance(*step).messages


@pytest.mark.parametrize("form", ["openai-chat", "anthropic"])
def test_no_mark_of_ours_stands_in_the_assistants_voice_or_in_its_arguments(opened, form):
    window = opened(form)
    window.advance(user("Write the atlas."))
    window.advance(assistant("Here is my plan. " + "\n".join(filler(n, 90) for n in range(200))))
    content = "\n".join(filler(n, 60) for n in range(400))
    view = call(window, "write_file", {"path": "atlas.md", "content": content}, "Written.")
    spoken = json.dumps([m for m in view.messages if m["role"] == "assistant"], ensure_ascii=False)
    assert "atlas.md" in spoken and "…" not in spoken and filler(0, 60) not in spoken
    assert filler(0, 60) in text_of(view)


@pytest.mark.parametrize("given", [False, True])
def test_notes_offer_recall_only_to_a_model_that_has_the_tool(opened, given):
    window = opened()
    window.advance(user("Read everything."), tools=Tools().definitions() if given else None)
    view = call(window, "cat", {}, filler(0, 20_000))
    assert ("recall" in text_of(view), "recall" in work(window)[-1]) == (given, given)


def test_the_names_that_have_left_are_listed_and_a_large_result_leaves_the_piece_in_use(opened):
    window = opened(budget=4000)
    window.advance(user("Find the leak."))
    call(window, "read", {"path": "net/pool.go"}, f"{filler(0, 900)}\nfunc drainIdleConns() {{}}\n{filler(1, 900)}")
    lines = [filler(n, 70) for n in range(400)]
    lines[250] = "func closeStaleSocket() { return }"
    for n in range(30):
        call(window, "read", {"page": n}, filler(n + 2, 700))
    step = exchange("openai-chat", ("big", "read", {"path": "net/all.go"}, "\n".join(lines)))
    step[0]["content"] = "I suspect closeStaleSocket."
    text = text_of(window.advance(*step))
    assert lines[250] in text and lines[150] not in text
    assert re.search(r"Names seen: .*drainIdleConns", text) and "func drainIdleConns" not in text


def test_losses_join_the_escalation_that_is_open(opened):
    window = opened(budget=600)
    for n in range(80):
        window.advance(user(f"Never use '{filler(n, 30)[:-1]}'."))
        window.append(assistant("Noted."))
    [escalation] = window.escalations().values()
    lost = [key for prune in events_of(window, ev.Pruned) for key, _ in prune.doors]
    assert [key for key, _ in escalation.subjects] == lost and len(events_of(window, ev.Escalated)) > 3
