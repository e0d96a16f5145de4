// The head of a window: its facts, and which protected text it lost, when and how.

const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

/** The act that took a lost message out, and the first turn at which it was whole again. */
function fateOf({ message, turn }) {
  const life = now.record?.messages[message]?.life ?? [];
  const left = life.findLast((step) => step.turn <= turn);
  const back = life.find((step) => step.turn > turn && WHOLE.has(step.status));
  return { left, back, again: back && !WHOLE.has(life.at(-1).status) };
}

function lossCells(loss) {
  const { record } = now;
  const { kind, way, turn, at, message, asked } = loss;
  const { left, back, again } = fateOf(loss);
  const given = record?.messages[message];
  const name = message === null ? "the system prompt" : given ? keyLinks([message]) : `message ${message}`;
  const detail = left?.act && [link(() => openAct(left.act), left.act.title), left.reason && `: ${reasonOf(left)}`];
  const part = ["excerpted", "shortened", "part"].includes(left?.status) && "Part of it stayed";
  const returned = back && ["Back at ", turnLink(back.turn), again && ", and gone again later"];
  return [
    [el("b", capital(WORDS.kinds[kind])), ", ", name, given && preview([given.text])],
    [el("div.sentence", record ? turnLink(turn) : `turn ${turn}`), el("div.why", el("time", `${stamp(at)} UTC`))],
    [capital(WORDS.ways[way]), asked && ", which a named actor asked for or approved", el("div.why", detail)],
    given && (returned || part || "It did not come back"),
  ];
}

function drawLosses() {
  const { row, record } = now;
  const losses = record?.losses ?? row.losses.map(lossOf);
  const routine = ({ kind }) => WORDS.routine.includes(kind);
  const listed = (some, size) => table(["Which", "When", "How", record ? "Afterwards" : ""], some, size, lossCells);
  const part = (title, count, some, size) => count > 0 && [el("h3", `${title}: ${figure(count)}`), listed(some, size)];
  const { grave_words: words = 0, grave = 0, routine_words: asides = 0, routine: others = 0 } = row.lost;
  const gravely = (own) => losses.filter((loss) => !routine(loss) && loss.own === own);
  const kinds = [...new Set(losses.filter(routine).map(({ kind }) => `${WORDS.kinds[kind]}s`))].join(", ");
  const title = `${counted(asides + others, "routine loss", "routine losses")}${kinds && `: ${kinds}`}`;
  const rest = folded("plain.routine", title, () => listed(losses.filter(routine), 10));
  const none = asides ? "No rule, task or statement of the user's was lost." : "None of the user's words were lost.";
  const erased = !asides && losses.some(({ kind }) => kind === "erased") && " Some text was erased.";
  const claim = row.verdict !== "verified" && "By the record's own account, unchecked: ";
  fill(
    $("#losses"),
    ROWS.length > 1 && !words && el("p.lede", claim, none, erased),
    part("Lost words of the user's", words, gravely(true), 5),
    part("Other protected text that was lost", grave, gravely(false), 3),
    asides + others > 0 && rest,
    losses.length < total(row.lost) && el("p.rest", `Only the gravest ${losses.length} are on this page.`),
  );
}

function recordFacts(record) {
  const escalations = record.ofKind("escalation");
  const open = escalations.filter((act) => act.resolution === null).length;
  const fact = (part, count, noun, plural) => anchor(part, counted(count, noun, plural));
  return [
    fact("turn", record.turns.length, "turn"),
    el("span", counted(record.messages.length, "message")),
    fact("prunes", record.ofKind("prune").length, "prune"),
    fact("policies", record.policies.length, "policy", "policies"),
    el("span", fact("attention", escalations.length, "escalation"), open > 0 && ` (${figure(open)} open)`),
    record.observing && fact("attention", record.ofKind("violation").length, "violation"),
  ];
}

function recordWarnings(record) {
  const erased = record.messages.filter(({ life }) => life.at(-1)?.status === "erased").length;
  return [
    !record.readable && `The record cannot be read past event ${record.version}, so nothing later is drawn.`,
    record.absent.includes("damaged") && "Some stored text does not match the record, and is not shown.",
    record.absent.includes("withheld") && "Text that was withheld or is missing is marked where it would stand.",
    record.observing && "Another pruner chose what to send. This window recorded it, and judged it against the policy.",
    erased > 0 && `${counted(erased, "message was", "messages were")} erased. Earlier views mark the place.`,
  ];
}

function drawFacts() {
  const { row, record } = now;
  const quoted = /^\w[\w.:@-]*$/.test(row.id) ? row.id : `-- '${row.id.replaceAll("'", "'\\''")}'`;
  const command = el("pre.command", visible(`provenance-es report LEDGER --out window.html ${quoted}`));
  const warnings = [
    row.verdict === "broken" && "This window's record failed its check, and must not be relied on.",
    record ? recordWarnings(record) : el("div", "This page holds none of its messages. To read them, run:", command),
    row.held && "This window is under a legal hold.",
  ];
  const dates = row.opened && `${stamp(row.opened)} to ${stamp(row.used)} UTC`;
  const extent = record && `up to event ${figure(record.version)}; later ones may exist`;
  const about = [dates, [...row.models, ...row.tags].map((each) => el("bdi", visible(each))), extent];
  fill($("#window-name"), visible(row.id));
  fill(
    $("#facts"),
    el("p.facts", record ? recordFacts(record) : el("span", counted(row.turns, "turn"))),
    el("p.why", joined(about, " \u00b7 ")),
    present(warnings).map((warning) => el("div.warning", warning)),
  );
}
