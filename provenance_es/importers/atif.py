"""The Agent Trajectory Interchange Format: `{schema_version, agent, steps}`."""

from typing import Any

from provenance_es.errors import InputError
from provenance_es.importers import chat
from provenance_es.importers.session import Records, Session, Skipped, kind_of, reading

NAME = "ATIF"


def recognises(record: dict[str, Any]) -> bool:
    return str(record.get("schema_version")).startswith("ATIF") and "steps" in record


def read(records: Records, skipped: Skipped) -> list[Session]:
    sessions = []
    for place, trajectory in records:
        with reading(place, NAME):
            sessions += _trajectory(f"{place}, " * (len(records) > 1), trajectory, skipped, False)
    return sessions


def _trajectory(where: str, trajectory: dict[str, Any], skipped: Skipped, subagent: bool) -> list[Session]:
    agent = trajectory.get("agent") or {}
    session = Session(str(trajectory.get("trajectory_id") or trajectory.get("session_id") or ""), "openai-chat")
    session.tools, handing_off = agent.get("tool_definitions"), False
    for number, step in enumerate(trajectory["steps"], 1):
        place = f"{where}step {number}"
        with reading(place, NAME):
            source, said, time = step["source"], _content(step["message"]), step.get("timestamp")
            results = (step.get("observation") or {}).get("results") or []
            skipped["reference to a subagent's file"] += sum(
                "trajectory_path" in each for result in results for each in result.get("subagent_trajectory_ref") or ()
            )
            if source == "agent":
                _agent(session, place, step, results, agent.get("model_name"))
            elif source == "system" and _compacts(session, step):
                prompts = [each for each in session.at.shown() if each.message["role"] == "system"]
                summaries = [{"role": "user", "content": _content(r["content"])} for r in results if r.get("content")]
                session.compact([*prompts, *(session.own(summary, place) for summary in summaries)])
                handing_off = not summaries
                continue
            elif source == "user" and handing_off:
                session.compact([*session.at.kept, session.own({"role": "user", "content": said}, place)])
            elif source in ("user", "system"):
                # Later on, a system step is an event such as a reset, and no instruction to keep for ever.
                role = "user" if session.stops else source
                session.say({"role": role, "content": said}, place, role != source or subagent, time=time)
                _results(session, place, results, [])
            else:
                raise InputError(f"{place} has the source {kind_of(source)!r}: expected system, user or agent")
            handing_off = False
    below = enumerate(trajectory.get("subagent_trajectories") or (), 1)
    return [session, *(s for n, each in below for s in _trajectory(f"{where}subagent {n}, ", each, skipped, True))]


def _compacts(session: Session, step: dict[str, Any]) -> bool:
    """Version 1.7 declares it. Before that, only the step's words tell."""
    if declared := (step.get("extra") or {}).get("context_management"):
        return bool(declared.get("boundary") == "replace")
    words = chat.text(step.get("message"))[:200].lower()
    return bool(session.stops) and "context" in words and ("summari" in words or "compact" in words)


def _content(given: Any) -> Any:
    if not isinstance(given, list):
        return chat.text(given)
    return chat.content(chat.words(p["text"]) if p["type"] == "text" else chat.other(p, p["type"]) for p in given)


def _agent(session: Session, place: str, step: dict[str, Any], results: list[Any], model: Any) -> None:
    calls = [chat.call(c["tool_call_id"], c["function_name"], c.get("arguments")) for c in step.get("tool_calls") or ()]
    message = chat.assistant(_content(step.get("message")), calls, step.get("reasoning_content"))
    usage = {name: value for name, value in (step.get("metrics") or {}).items() if name.endswith("_tokens")}
    called = not step.get("is_copied_context") and step.get("llm_call_count") != 0
    session.reply(
        message, place, called, time=step.get("timestamp"), model=step.get("model_name") or model, usage=usage
    )
    _results(session, place, results, [call["id"] for call in calls])


def _results(session: Session, place: str, results: list[Any], calls: list[str]) -> None:
    """A result that names no call answers the first that is left. With none left, it is the program's own text."""
    left = [call for call in calls if all(result.get("source_call_id") != call for result in results)]
    loose = []
    for result in results:
        call, said = result.get("source_call_id") or (left and left.pop(0)), _content(result.get("content"))
        if call:
            session.say(chat.result(call, said), place)
        elif said:
            loose.append(said)
    for said in loose:
        session.say({"role": "user", "content": said}, place, True)
