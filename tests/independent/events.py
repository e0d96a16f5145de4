"""The tables of docs/events.md, and a reader that holds JSON to them.

A field is `name:type=default`. With no type it is a whole number. `[a]` is a list, `(a,b)` a pair or a triple, and
`a?` may be null, as may a field whose default is null.
"""

import json
import re
from types import SimpleNamespace

from tests.independent.findings import Fault, reading, require

LEDGER = {
    "ledger-created.1": "origin:str salt:str key:str data_key:str",
    "keys-rotated.1": "key:str data_key:str",
    "keys-retired.1": "size",
    "rekeyed.1": "data_key:str tag_key:str",
    "rolled-out.1": "moves:[(str,str)] reason:str approval:(str,str)=null",
    "recovered.1": "size lost:[str] reason:str",
}
MESSAGE = """number role:role text:Piece joins:bool=false thinking=0 words=0 rank=0 traits=0 same=null revises=null
    clash=null outcomes:[Outcome]=[] pin:bool=false label:label=null attachment:Piece=null like=null outdates:[int]=[]
    replaces:[int]=[] needs:[int]=[] brief=0 images=0 kilobytes=0 asked:bool=false"""
WINDOW = {
    "opened.1": "format:format policy:str salt:str",
    "format-declared.1": "number",
    "appended.1": MESSAGE,
    "reread.1": "message:Message",
    "recounted.1": "frame summaries:[(int,int)]=[]",
    "framed.1": "system:Piece=null tools:Piece=null tokens policy:str",
    "expired.1": "segments:[int]",
    "repaired.1": "segment text:Piece",
    "stripped.1": "segments:[int]",
    "repeated.1": "number earlier count reason:reason receipt:Piece=null note:Piece=null",
    "recalled.1": """cause:recall segments:[int] query:Piece=null denominator:Denominator={} part:(int,int)=null
        text:Piece=null markers:[int]=[] layout:Layout=null before=null openings:[int]=[] kept:[int]=[]""",
    "pruned.1": """cause:prune turn policy:str before:str marker=0 denominator:Denominator={} removed:[(int,reason)]
        doors:[(int,door)]=[] layout:Layout evidence:str after:str""",
    "turn-taken.1": "turn tokens view:str lost:[Loss]=[] found:[(int,int)]=[]",
    "turn-refused.1": """cause:refusal policy:str stored marker denominator:Denominator={} segments:[int]=[] needed=0
        escalation=null found:[(int,int)]=[]""",
    "observed.1": "turn policy:str sent:[int] added:[Addition]=[] tokens violations:[(breach,[int])]=[] view:str",
    "asked.1": "turn model:str=null settings:[(str,str)]=[] text:Piece=null",
    "answered.1": """turn outcome:outcome model:str=null response_id:str=null input_tokens=null output_tokens=null
        cached_tokens=null cumulative:bool=false stop:str=null status=null limit=null source:str=null at=null
        text:Piece=null""",
    "pinned.1": "segment layout:Layout=null",
    "released.1": "segment reason:Piece",
    "rewound.1": "to reason:Piece asked:bool=false",
    "rearranged.1": "layout:Layout",
    "justified.1": "decision:Piece cites:[int]",
    "proposed.1": """request:Request objection:(objection,[int])=null guards:[(guard,[int])]=[] residues:Residues=null
        pending=null""",
    "summary-failed.1": "cause:failure segments:[int] shown:[Piece] said:Piece=null",
    "escalated.1": "cause:escalation subjects:[(int,str)] request:Request=null joins=null",
    "resolved.1": "escalation approved:bool reason:Piece approval:(str,str)=null",
    "drafted.1": "parent:str policy:str=null reason:Piece cites:[int]=[]",
    "amended.1": """parent:str policy:str diff:[(str,str,str)] reason:Piece cites:[int]=[] draft=null
        approval:(str,str)=null""",
    "adopted.1": "roll_outs:[int] policy:str reason:Piece approval:(str,str)=null",
    "tagged.1": "tags:Piece",
    "hold-set.1": "held:bool reason:Piece",
    "erased.1": "messages:[int]? pieces:[int] reason:Piece",
}
VALUES = {
    "Message": MESSAGE,
    "Piece": "n commitment:str tokens=0 of:[int]=[]",
    "Outcome": "call failed:bool=false",
    "Denominator": "segments:[int]=[] passes:[Scoring]=[] stable:bool=true before=0 after=0",
    "Scoring": "scores:[int] matches:[Match]=[] queries:[int]=[]",
    "Match": "query terms:[int] total hits:[int]",
    "Layout": """kept:[int] excerpts:[(int,Piece)]=[] gaps:[int]?=[] receipt:Piece=null openings:[int]=[]
        whole:[int]=[] notes:[Note]=[]""",
    "Note": "text:Piece after=null",
    "Loss": "kind:loss way:way messages:[int]=[] prompt:bool=false asked:bool=false",
    "Addition": "text:Piece verbatim:bool=false quotes:[int]=[]",
    "Request": """policy:str turn drop:[int]=[] keep:[int]=[] summarise:[int]=[] reason:Piece=null shown:[Piece]=[]
        said:Piece=null summary:SummaryFacts=null cites:[int]=[]""",
    "SummaryFacts": "text:Piece claims:[ClaimFacts] asserted",
    "ClaimFacts": "cites:[int]=[] quoted:bool=false decision:bool=false",
    "Residues": "a_then_b:[(int,int)] b_then_a:[(int,int)] together:[(int,int)]",
    "Stamp": "at actor:str=null key:str=null",
}
WORDS = {
    "format": "openai-chat openai-responses anthropic bedrock-converse gemini",
    "role": "system user assistant tool",
    "label": "presumed negative load-bearing fact once program",
    "reason": "score floor share duplicate size proposal summary outdated once",
    "door": "user-words negative-result load-bearing",
    "recall": "automatic request read",
    "prune": "budget proposal",
    "refusal": "overflow door unstable",
    "failure": "error timeout empty echo",
    "escalation": "door halt guard assertion",
    "objection": "policy stale unknown absent newest empty too-large no-gain assertion order",
    "guard": "pinned-text load-bearing last-negative unsupported-decision user-words",
    "breach": "lost-pin lost-user-words lost-negative uncited-text over-budget",
    "outcome": "complete tool-call length filtered cut-off too-long error",
    "loss": """pin system-prompt rule task statement commitment cited failure working-state request acknowledgement
        note reworded-prompt erased""",
    "way": "prune summary proposal rewind release label new-prompt amendment other-pruner erasure",
}
PLAIN = {"int": int, "str": str, "bool": bool, "list": list}
FIELD = re.compile(r"(\w+)(?::([^=\s]+))?(?:=(\S+))?")
LATEST = 2  # of policy versions, and of stored formats


def value_of(shape, value):
    if shape.endswith("?"):
        return None if value is None else value_of(shape[:-1], value)
    if shape in VALUES:
        return object_of(VALUES[shape], value)
    if shape in WORDS:
        require(value_of("str", value) in WORDS[shape].split(), Fault.LATER, f"an unknown word for a {shape}")
        return value
    if shape in PLAIN:
        if type(value) is not PLAIN[shape]:
            raise TypeError(f"a {type(value).__name__} in place of a {shape}")
        return value
    items = value_of("list", value)
    shapes = [shape[1:-1]] * len(items) if shape[0] == "[" else shape[1:-1].split(",")
    return [value_of(*pair) for pair in zip(shapes, items, strict=True)]


def object_of(fields, value):
    fields, result = FIELD.findall(fields), SimpleNamespace()
    unknown = value.keys() - {name for name, _, _ in fields}
    require(not unknown, Fault.LATER, f"the unknown fields {sorted(unknown)}")
    for name, shape, default in fields:
        given = value.get(name, json.loads(default)) if default else value[name]
        setattr(result, name, value_of((shape or "int") + "?" * (default == "null"), given))
    return result


def parse(table, row):
    """Gives a row's event, with the defaults filled in."""
    with reading(Fault.EVENT, f"{row.name} at {row.version}"):
        require(row.name in table, Fault.LATER, f"the unknown event {row.name}")
        if row.stamp:
            value_of("Stamp", json.loads(row.stamp))
        event = object_of(table[row.name], json.loads(row.event))
        if row.name in ("opened.1", "amended.1"):
            require(json.loads(event.policy)["version"] <= LATEST, Fault.LATER, "an unknown policy version")
        if row.name == "format-declared.1":
            require(event.number <= LATEST, Fault.LATER, "an unknown stored format")
        return event


def pieces_in(value):
    if hasattr(value, "commitment"):
        yield value
    elif isinstance(value, SimpleNamespace | list):
        for child in value if isinstance(value, list) else vars(value).values():
            yield from pieces_in(child)
