"""Every conformance bundle, with the outcome that the format pages demand. No outcome comes from running a verifier."""

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

from conformance import conversations as talks
from conformance.builder import STREAM, Commit, compact
from conformance.conversations import signer
from provenance_es.record.signing import b64
from provenance_es.record.streams import LEDGER
from tests.support.dishonest import lying_rule
from tests.support.evidence import resigned

KEY, OLD, NEXT, STRANGER = map(signer, ("trusted", "old", "next", "stranger"))
DIGEST, HASH = b64(bytes(32)), "0" * 64


class Case(NamedTuple):
    """`outcome` is `verified`, `incomplete` or the kind of a `broken` bundle. `check` is a step or an invariant."""

    name: str
    outcome: str
    check: str | None
    files: dict
    checkpoint: str | None = None


def setting(**fields):
    return lambda event: event.update(fields)


def cases(play):
    """`play(conversation, version)` gives a history, and with `content` the bundle that the product exports of it."""
    for version in (1, 2):
        for group in (valid, invariants):
            yield from (case._replace(name=f"v{version}-{case.name}") for case in group(play, version))
    for group in (members, keys, log, chains, text, losses, later):
        yield from (case._replace(name=f"v2-{case.name}") for case in group(play))
    old = play(talks.observing, 1)
    since = len(old.commits) - 1
    files = resigned(_without(old.files(since=since, upto=since - 1), "log.tsv"), KEY)
    yield Case("v1-no-run-of-the-log", "verified", None, files, old.checkpoint(since))


def valid(play, version):
    for talk in (talks.pruning, talks.editing, talks.erasing, talks.erasing_all, talks.observing, talks.amending):
        yield Case(talk.__name__.replace("_", "-"), "verified", None, play(talk, version).files("all"))
    for talk in (talks.halting, talks.instructing, talks.recalling, talks.repeating, talks.restarting):
        yield Case(talk.__name__, "verified", None, play(talk, version).files())
    yield Case("exported-with-calls", "verified", None, play(talks.calling, version, "all"))
    yield Case("exported-without-text", "verified", None, play(talks.pruning, version, "none"))


def invariants(play, version):
    pruning, amending, erasing, observing, halting = (
        play(talk, version) for talk in (talks.pruning, talks.amending, talks.erasing, talks.observing, talks.halting)
    )

    def case(name, check, history):
        kind = {"Policy linked": "policy-drift", "In order": "order"}.get(check, "decision")
        return Case(name, kind, check, history.files())

    def adding(name, amount=1):
        return lambda event: event.update({name: event[name] + amount})

    yield case("prune-under-another-policy", "Policy linked", pruning.forged("pruned.1", setting(policy=HASH)))
    yield case("amendment-of-another-parent", "Policy linked", amending.forged("amended.1", setting(parent=HASH)))
    yield case("amendment-unsigned", "Policy linked", amending.forged("amended.1", lambda e: e.pop("approval")))
    used = amending.find("amended.1")[0]["approval"]
    again = amending.forged("amended.1", setting(approval=used), lambda event: "draft" in event)
    yield case("approval-used-twice", "Policy linked", again)
    yield case("roll-out-unknown", "Policy linked", amending.forged("adopted.1", setting(roll_outs=[9])))
    yield case("message-out-of-order", "In order", pruning.forged("appended.1", adding("number")))
    yield case("turn-out-of-order", "In order", pruning.forged("turn-taken.1", adding("turn")))
    yield case("prune-of-another-view", "In order", pruning.forged("pruned.1", setting(before=DIGEST)))
    for name, field in (("pruned.1", "after"), ("pruned.1", "evidence"), ("turn-taken.1", "view")):
        yield case(f"wrong-{field}-digest", "Digests linked", pruning.forged(name, setting(**{field: DIGEST})))
    yield case("wrong-observed-digest", "Digests linked", observing.forged("observed.1", setting(view=DIGEST)))
    yield case("opened-twice", "Nothing out of place", erasing.then("opened.1", erasing.find("opened.1")[0]))
    yield case("format-1-declared", "Nothing out of place", erasing.then("format-declared.1", {"number": 1}))
    adopted, at, _ = amending.find("adopted.1")
    alone = amending.having(amending.commits[:at]).then("adopted.1", adopted)
    yield case("roll-out-without-amendment", "Nothing out of place", alone)
    yield case("observed-out-of-turn", "Nothing out of place", observing.forged("observed.1", adding("turn")))
    yield case("tokens-understated", "Totals", pruning.forged("turn-taken.1", adding("tokens", -1)))
    for total in ("before", "after"):
        wrong = pruning.forged("pruned.1", lambda e, total=total: e["denominator"].update({total: 10**9}))
        yield case(f"wrong-total-{total}", "Totals", wrong)
    first_turn = pruning.forged("turn-taken.1", setting())
    budget = first_turn.find("turn-taken.1")[0]["tokens"] - 1
    yield case("over-budget", "Budget held", _under(first_turn, budget=budget))
    hidden = observing.forged("observed.1", lambda e: e["violations"].pop(), lambda event: event["tokens"] > 150)
    yield case("over-budget-unreported", "Budget held", hidden)
    yield case("pin-pruned", "Pins kept", _pinning_what_leaves(pruning))
    yield case("pin-not-restored", "Pins kept", _pinning_what_left(pruning))
    twice = erasing.then("hold-set.1", {"held": True, "reason": {"n": 0, "commitment": DIGEST}})
    yield case("piece-with-two-commitments", "Digests linked", twice)
    yield case("slot-not-in-the-view", "The fold", erasing.then("stripped.1", {"segments": [99]}))
    rewound = play(talks.editing, version).forged("rearranged.1", lambda event: _dropping_the_first(event["layout"]))
    yield case("removal-outside-a-prune", "Each removal named", rewound)
    answer, at, _ = halting.find("resolved.1")
    closed = halting.having(halting.commits[: at + 1]).then("resolved.1", answer)
    yield case("escalation-resolved-twice", "Halts obeyed", closed)
    with lying_rule("plan", lambda honest, *given: (plan := honest(*given))._replace(removed=plan.removed[1:])):
        silent = play(lambda *given: talks.pruning(*given), version)
    yield case("removal-unnamed", "Each removal named", silent.forged("pruned.1", setting()))
    no_answer = halting.having([c for c in halting.commits if c.events[0][0] != "resolved.1"])
    yield case("halt-ignored", "Halts obeyed", no_answer.forged("pruned.1", setting(), lambda event: "doors" in event))
    held = erasing.having([c for c in erasing.commits if c.events[-1][1].get("held") is not False])
    reason = erasing.find("hold-set.1", lambda event: not event["held"])[0]["reason"]
    yield case("erased-under-hold", "Erasure complete", held.forged("erased.1", setting(reason=reason)))
    yield case("erasure-spares-a-piece", "Erasure complete", erasing.forged("erased.1", lambda e: e["pieces"].pop()))


def losses(play):
    editing, halting = play(talks.editing, 2), play(talks.halting, 2)

    def losing(way):
        return lambda event: any(loss["way"] == way for loss in event.get("lost", ()))

    def hiding(way):
        def hide(event):
            event["lost"] = [loss for loss in event["lost"] if loss["way"] != way]

        return editing.forged("turn-taken.1", hide, losing(way))

    for way in ("rewind", "new-prompt"):
        yield Case(f"loss-by-{way}-hidden", "decision", "Losses recorded", hiding(way).files())
    pruned = halting.forged("turn-taken.1", lambda event: event.pop("lost"), losing("prune"))
    yield Case("loss-by-prune-hidden", "decision", "Losses recorded", pruned.files())
    invented = editing.forged("turn-taken.1", setting(lost=[{"kind": "rule", "way": "prune", "messages": [1]}]))
    yield Case("loss-invented", "decision", "Losses recorded", invented.files())
    undone = _under(editing.forged("turn-taken.1", setting(), losing("rewind")), halt_on=["user-words"])
    yield Case("loss-with-no-halt", "decision", "Halts obeyed", undone.files())
    unsigned = halting.forged("resolved.1", lambda event: event.pop("approval"))
    yield Case("halt-approved-unsigned", "decision", "Halts obeyed", unsigned.files())


def members(play):
    files = play(talks.erasing, 2).files()
    manifest = files["manifest.json"].replace(b"2027", b"2026", 1)
    yield Case("zipped-in-a-folder", "verified", None, {f"bundle/{name}": data for name, data in files.items()})
    for name in ("manifest.json", "manifest.sig"):
        yield Case(f"{name.replace('.', '-')}-missing", "chain", "Step 1", _without(files, name))
    yield Case("manifest-malformed", "chain", "Step 1", resigned(files, KEY, lambda listed: listed.pop("extends")))
    yield Case("manifest-changed", "signature", "Step 1", files | {"manifest.json": manifest})
    yield Case("manifest-signature-wrong", "chain", "Step 1", files | {"manifest.sig": _spoilt(files["manifest.sig"])})
    yield Case("member-added", "chain", "Step 3", files | {"note.txt": b"All is well.\n"})
    yield Case("member-changed", "chain", "Step 3", files | {"log.tsv": b""})
    yield Case("member-missing", "truncated", "Step 3", _without(files, "log.tsv"))
    yield Case("manifest-by-a-stranger", "incomplete", "Step 3", resigned(files, STRANGER))


def keys(play):
    history = play(talks.erasing, 2)
    (created, *rest), data_key = history.commits, history.commits[0].events[0][1]["data_key"]

    def begun_by(first):
        opening = replace(created, events=[("ledger-created.1", created.events[0][1] | {"key": str(first.key)})])
        return history.having([replace(commit, signer=first) for commit in (opening, *rest)], signer=first)

    def rotated(old, new):
        """The window's last commit comes after the rotation, and is signed by the new key."""
        *before, last = begun_by(old).commits
        rotation = Commit(LEDGER, [("keys-rotated.1", {"key": str(new.key), "data_key": data_key})], old)
        retirement = Commit(LEDGER, [("keys-retired.1", {"size": len(before) + 1})], new)
        return history.having([*before, rotation, retirement, replace(last, signer=new)], signer=new)

    def ending_with(signer, history):
        return history.having([*history.commits[:-1], replace(history.commits[-1], signer=signer)])

    yield Case("rotated-to-the-trusted-key", "verified", None, rotated(OLD, KEY).files())
    yield Case("rotated-from-the-trusted-key", "verified", None, rotated(KEY, NEXT).files())
    kept = history.then("rekeyed.1", {"data_key": data_key, "tag_key": data_key}, LEDGER)
    kept = kept.then("recovered.1", {"size": len(kept.commits), "lost": [], "reason": "A new anchor."}, LEDGER)
    yield Case("rekeyed-and-recovered", "verified", None, kept.files())
    yield Case("ledger-of-a-stranger", "incomplete", "Step 2", begun_by(STRANGER).files())
    named = begun_by(STRANGER).then("keys-rotated.1", {"key": str(KEY.key), "data_key": data_key}, LEDGER)
    yield Case("trusted-key-only-named", "incomplete", "Step 2", named.files())
    usurped = history.then("keys-rotated.1", {"key": str(STRANGER.key), "data_key": data_key}, LEDGER, STRANGER)
    yield Case("rotation-signed-by-the-new-key", "chain", "Step 2", usurped.files())
    yield Case("manifest-by-a-retired-key", "incomplete", "Step 3", resigned(rotated(OLD, KEY).files(), OLD))
    yield Case("commit-by-a-retired-key", "incomplete", "Step 6", ending_with(OLD, rotated(OLD, KEY)).files())
    yield Case("commit-by-a-stranger", "incomplete", "Step 6", ending_with(STRANGER, history).files())


def log(play):
    history = play(talks.pruning, 2)
    since = len(history.commits) - 2
    held, files = history.checkpoint(since), history.files(since=since, start=since - 1)
    fork = history.having([*history.commits[:3], *(replace(c, stamp={"at": 1}) for c in history.commits[3:])])
    cut = {"since": since, "upto": since - 2}

    def spoil(manifest):
        manifest["chains"][1]["leaves"][-1]["proof"][0] = HASH

    yield Case("extends-a-held-checkpoint", "verified", None, files, held)
    yield Case("at-a-held-checkpoint", "verified", None, history.files(), history.checkpoint())
    shorter = history.having(history.commits[:14])
    yield Case("extends-an-uneven-checkpoint", "verified", None, shorter.files(since=11), shorter.checkpoint(11))
    yield Case("checkpoint-left-out", "chain", "Step 4", resigned(_without(files, "checkpoint.txt"), KEY))
    yield Case("inclusion-proof-wrong", "chain", "Step 4", resigned(files, KEY, spoil))
    wrong = resigned(files | {"checkpoint.txt": _spoilt(files["checkpoint.txt"])}, KEY)
    yield Case("checkpoint-signature-wrong", "chain", "Step 4", wrong)
    yield Case("fork-of-a-held-checkpoint", "chain", "Step 4", fork.files(since=since), held)
    yield Case("no-proof-for-a-held-checkpoint", "incomplete", "Step 4", history.files(), held)
    other = resigned(files | {"log.tsv": fork.files()["log.tsv"]}, KEY)
    yield Case("run-of-another-log", "chain", "Step 4", other, held)
    yield Case("covered-tail-cut", "truncated", "Step 5", history.files(**cut), held)
    yield Case("covered-tail-cut-short-run", "incomplete", "Step 4", history.files(**cut, start=since), held)
    no_run = resigned(_without(history.files(**cut), "log.tsv"), KEY)
    yield Case("covered-tail-cut-no-run", "incomplete", "Step 4", no_run, held)
    yield Case("no-window", "incomplete", "Step 4", history.having(history.commits[:1]).files())


def chains(play):
    history, name = play(talks.erasing, 2), "windows/1/events.tsv"
    files, shorter = history.files(), history.files(upto=len(history.commits) - 1)
    rows = files[name].splitlines(keepends=True)

    def having(data, base=files):
        return resigned(base | {name: data}, KEY)

    restamped = history.having([*history.commits[:-1], replace(history.commits[-1], stamp={"at": 1})])
    yield Case("event-missing", "chain", "Step 5", having(b"".join(rows[:3] + rows[4:])))
    yield Case("chain-empty", "chain", "Step 4", having(b""))
    yield Case("ledger-empty", "truncated", "Step 2", resigned(files | {"ledger/events.tsv": b""}, KEY))
    yield Case("line-unfinished", "chain", "Step 5", having(files[name][:-1]))
    other = rows[-1].replace(b"ed25519", b"ed44800")
    yield Case("other-algorithm", "signature", "Step 6", having(b"".join([*rows[:-1], other])))
    yield Case("commit-unfinished", "chain", "Step 5", having(b"".join(rows[:-1])))
    yield Case("last-commit-missing", "truncated", "Step 5", having(shorter[name]))
    yield Case("commit-beyond-the-manifest", "chain", "Step 5", having(files[name], shorter))
    yield Case("chain-signed-again", "chain", "Step 5", having(restamped.files()[name]))
    yield Case("event-changed", "signature", "Step 6", having(files[name].replace(b'"user"', b'"tool"', 1)))
    yield Case("field-missing", "chain", "Step 7", history.forged("turn-taken.1", lambda e: e.pop("view")).files())


def text(play):
    history = play(talks.erasing, 2)
    evidence, rule = history.evidence, history.find("appended.1", lambda event: event["number"] == 1)[0]["text"]["n"]

    def disclosing(pieces, content):
        return replace(history, evidence=pieces).files(content)

    changed = {rule: evidence[rule].replace(b"Never", b"Often")}
    yield Case("some-text", "verified", None, disclosing({rule: evidence[rule]}, "some"))
    yield Case("some-text-changed", "evidence", "Step 7", disclosing(changed, "some"))
    yield Case("text-changed", "evidence", "Step 7", disclosing(evidence | changed, "all"))
    yield Case("text-missing", "evidence", "Step 7", disclosing(_without(evidence, rule), "all"))
    stray = evidence | {max(evidence) + 1: evidence[rule]}
    yield Case("text-that-no-event-names", "truncated", "Step 7", disclosing(stray, "all"))
    yield Case("some-text-that-no-event-names", "evidence", "Step 7", disclosing(stray, "some"))
    erased = play(talks.holding, 2).evidence | evidence
    yield Case("text-though-erased", "evidence", "Step 7", disclosing(erased, "all"))
    files, name = history.files("all"), "windows/1/evidence.tsv"
    yield Case("text-repeated", "evidence", "Step 7", resigned(files | {name: files[name] * 2}, KEY))


def later(play):
    history = play(talks.erasing, 2)
    unknown = history.then("foreseen.1", {"turn": 3})
    for name, files in {
        "event": unknown.files(),
        "field": history.forged("turn-taken.1", setting(weight=1)).files(),
        "word": history.forged("appended.1", setting(role="narrator")).files(),
        "stamp": history.then("format-declared.1", {"number": 2}, STREAM, place="here").files(),
        "stored-format": history.then("format-declared.1", {"number": 3}).files(),
        "policy-version": _under(history, version=99).files(),
        "message-format": history.forged("opened.1", setting(format="semaphore")).files(),
        "ledger-event": history.then("foreseen.1", {}, LEDGER).files(),
        "bundle-format": resigned(history.files(), KEY, setting(format="provenance-es-bundle.99")),
        "manifest-field": resigned(history.files(), KEY, setting(witnesses=[])),
        "leaf-field": resigned(history.files(), KEY, lambda listed: listed["chains"][1]["leaves"][0].update(at=1)),
    }.items():
        yield Case(f"later-{name}", "incomplete", "Later release", files)
    files, member = unknown.files(), "windows/1/events.tsv"
    altered = resigned(files | {member: files[member].replace(b'{"turn":3}', b'{"turn":4}')}, KEY)
    yield Case("later-event-changed", "signature", "Step 6", altered)
    false = history.forged("turn-taken.1", setting(view=DIGEST)).then("foreseen.1", {})
    yield Case("later-event-after-a-false-one", "decision", "Digests linked", false.files())


def _under(history, **fields):
    """The same events, as if the window had been opened under another policy."""
    old = history.find("opened.1")[0]["policy"]
    new = compact(json.loads(old) | fields).decode()
    swaps = {old: new, hashlib.sha256(old.encode()).hexdigest(): hashlib.sha256(new.encode()).hexdigest()}

    def swapped(event):
        event = event | {"request": swapped(event["request"])} if "request" in event else event
        return event | {"policy": swaps[event["policy"]]} if "policy" in event else event

    return history.having([replace(c, events=[(n, swapped(e)) for n, e in c.events]) for c in history.commits])


def _pinning_what_leaves(history):
    prune, at, _ = history.find("pruned.1")
    pin = Commit(STREAM, [("pinned.1", {"segment": prune["removed"][0][0]})], history.signer)
    return history.having([*history.commits[:at], pin, history.commits[at]])


def _pinning_what_left(history):
    prune, at, _ = history.find("pruned.1")
    gone = next(key for key, _ in prune["removed"] if key not in prune["layout"]["kept"])
    turn = history.commits[at].events[-1][1]
    again = {"turn": turn["turn"] + 1, "tokens": turn["tokens"], "view": turn["view"]}
    return history.having(history.commits[: at + 1]).then("pinned.1", {"segment": gone}).then("turn-taken.1", again)


def _dropping_the_first(layout):
    del layout["kept"][0]
    if layout.get("gaps") is not None:
        layout["gaps"].insert(0, 9)


def _without(table, key):
    return {name: value for name, value in table.items() if name != key}


def _spoilt(note):
    """A note with one character of its signature changed."""
    return note[:-20] + (b"B" if note[-20:-19] == b"A" else b"A") + note[-19:]
