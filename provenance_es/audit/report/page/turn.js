// One turn: what the model saw, what was missing, who removed it, and under which policy.

const FORMS = {
  repaired: "repaired so that the provider accepts it",
  renamed: "with new ids for its calls",
  added: "the observed pruner's own text",
};
// Words that the library put in a view, which nobody in the conversation wrote.
const MARKERS = {
  note: "Note added by the library",
  gap: "Gap marker",
  "recall-start": "Recall marker",
  "recall-end": "Recall marker",
};
const PARTIAL = { excerpt: "excerpted", opening: "shortened", summary: "summarised", part: "part" };
const NEWEST = 30;

const erasedNote = (part, turn) =>
  now.record.erasedSince(part, turn) && el("p.absent", "The model saw the original here. It has been erased since.");

/** A slot's messages as they stood in the view of a turn. */
function slotCards(slot, tools, turn) {
  const { record } = now;
  const [first, last] = slot.span;
  return slot.items.map(([text, number], place) => {
    const content = [blocksOf(text, tools), !place && erasedNote(slot, turn)];
    if (MARKERS[slot.kind]) {
      const gone = () => openMessages([...record.messages.keys()].slice(first, last + 1));
      const originals = slot.kind === "gap" && button("link.screen", gone, "What stood here");
      return el("article.message.marker", el("span.label", MARKERS[slot.kind]), content, originals);
    }
    const own = number === null ? record.numbersIn(slot) : [number];
    const shown = PARTIAL[slot.kind] ?? (slot.copy ? "recalled" : own.length && record.step(own[0], turn)?.status);
    const heading = [
      slot.copy && el("span.muted", "a copy of"),
      own.length > 0 && link(() => openMessages(own), messageSpan(own[0], own.at(-1))),
      !own.length &&
        first >= 0 &&
        el("span.muted", `${slot.name ? `summary ${slot.name}, ` : ""}from ${messageSpan(first, last)}`),
      FORMS[slot.kind] && el("span.muted", FORMS[slot.kind]),
      slot.bare && record.texts[text].role === "assistant" && el("span.muted", "without its thinking"),
      shown && shown !== "kept" && badge(shown),
    ];
    const noted = slot.noted && place === slot.items.length - 1;
    const note = noted && el("p.absent", "The note in brackets at its end was added by the library, not by the tool.");
    return card(record.texts[text].role ?? record.messages[number]?.role, heading, content, note);
  });
}

function drawSeen() {
  const { record, turn } = now;
  const frame = record.frames[record.turns[turn].frame];
  const { system, tools } = frame;
  const view = record.view(turn);
  // The earliest messages are drawn last, so each call is known beforehand to the result that names it.
  const blocks = view.flatMap(({ items }) => items.flatMap(([text]) => record.texts[text].blocks ?? []));
  const calls = new Map(blocks.filter(({ kind }) => kind === "call").map(({ call, name }) => [call, name ?? ""]));
  const exact = ![frame, ...view].some((part) => record.erasedSince(part, turn));
  const request = () => {
    const json = record.request(turn);
    return json === null ? el("p.absent", "Some of its text is not in this copy.") : el("pre.text.mono", json);
  };
  const offered = record.texts[tools]?.blocks?.length;
  const prompt = () => [blocksOf(system, calls), erasedNote(frame, turn)];
  fill(
    $("#seen"),
    folded("plain.request", exact ? "The exact request, as JSON" : "The request, as JSON: no longer exact", request),
    !exact && el("p.warning", "Text of this request has been erased since. What stands in its place was never sent."),
    record.turns[turn].sent && el("p.why", "Some of these messages were merged or adjusted to suit the provider."),
    tools !== null &&
      folded("plain.tools", offered ? `${counted(offered, "tool")} on offer` : "Tools", () => blocksOf(tools, calls)),
    system !== null && card("system", [el("span.muted", "the system prompt"), badge("pinned")], prompt()),
    paged(el("div"), view, NEWEST, (slot) => el("div", slotCards(slot, calls, turn)), { backwards: true }),
  );
}

function reasonOf({ status, reason }) {
  const words = WORDS.reasons[reason] ?? reason;
  return reason === "summary" && status === "pruned" ? `${words}, and has since left too` : words;
}

const saidByUser = ({ numbers }) => numbers.some((number) => now.record.messages[number].own);

function missingEntry(entry) {
  const { record, turn } = now;
  const { numbers, step } = entry;
  const lost = numbers.some((number) => record.isLost(number, turn));
  const spared = !lost && saidByUser(entry) && ["excerpted", "summarised", "pruned"].includes(step.status);
  return el(
    "li",
    el(
      "div.line",
      keyLinks(numbers),
      el("span.muted", rolesOf(numbers)),
      lost && step.status !== "erased" && el("span.tag", "loss"),
      badge(step.status),
    ),
    preview(numbers.map((number) => record.messages[number].text)),
    step.reason && el("div.why", `${capital(reasonOf(step))}.`),
    spared && el("div.why", el("b", "Not a loss:"), " the user's own words stayed in the view."),
  );
}

function drawMissing(all = now.record.missing(now.turn)) {
  const kept = ([act, entries]) => [act, $("#own").checked ? entries.filter(saidByUser) : entries];
  const groups = all.map(kept).filter(([, entries]) => entries.length);
  const group = ([act, entries]) =>
    el(
      "article.group",
      el("header", act ? cause(act) : "The record does not say how these left."),
      paged(el("ul"), entries, 8, missingEntry),
    );
  const whose = all.length ? "that the user had written" : "of the conversation so far";
  const nothing = el("p.empty", `Nothing. The model saw every message ${whose}, in full.`);
  fill($("#missing"), groups.length ? paged(el("div"), groups, 6, group) : nothing);
}

/** The user's newest message at this turn. */
function asked() {
  const { record, turn } = now;
  const live = (number) => ![undefined, "withdrawn"].includes(record.step(number, turn)?.status);
  const number = record.messages.findLastIndex(({ own }, number) => own && live(number));
  return number >= 0 && ["Answering", [keyLinks([number]), preview([record.messages[number].text])]];
}

function drawAnswer(groups) {
  const { record, turn } = now;
  const { tokens, messages, policy, at, event } = record.turns[turn];
  const tally = new Map();
  for (const { step, numbers } of groups.flatMap(([, entries]) => entries)) {
    tally.set(step.status, (tally.get(step.status) ?? 0) + numbers.length);
  }
  const lost = [...tally.values()].reduce((sum, count) => sum + count, 0);
  const acts = groups.map(([act]) => act).filter(Boolean);
  const agents = new Map(acts.map((act) => [act.cause === "budget" || el("span", agent(act)).textContent, act]));
  const policies = [...new Set(acts.map((act) => act.policy))].sort((a, b) => a - b);
  const some = (parts) => [joined(parts.slice(0, 3), "; "), parts.length > 3 && `; and ${parts.length - 3} more`];
  const cell = (question, answer, detail) => el("div", el("h3", question), el("p.big", answer), el("p.muted", detail));
  const prunes = acts.filter((act) => act.kind === "prune").length;
  const wrapped = (parts) => parts.map((part) => el("span", part));
  fill(
    $("#answer"),
    el(
      "div.answer",
      cell(anchor("shown", "The model saw"), `${figure(messages - lost)} of ${counted(messages, "message")} in full`, [
        `${counted(tokens, "token")}, of a budget of ${figure(record.budget(turn))}`,
        record.view(turn).some((slot) => slot.bare) && ". Some of its own earlier thinking was left out",
      ]),
      cell(
        anchor("absent", "Missing or cut"),
        lost ? counted(lost, "message") : "Nothing",
        [...tally].map(([status, count]) => `${figure(count)} ${STATUSES[status][0].toLowerCase()}`).join(", "),
      ),
      cell(
        "Removed by",
        acts.length ? el("span.sentence", some(wrapped([...agents.values()].map(agent)))) : "Nobody",
        prunes > 0 &&
          `in ${counted(prunes, "prune")}, the latest at turn ${acts.find((act) => act.kind === "prune").turn}`,
      ),
      cell(
        record.observing ? "Judged against" : acts.length ? "Removed under" : "Under",
        el("span.sentence", some(wrapped((acts.length ? policies : [policy]).map(policyLink)))),
        `Policy ${policy + 1} was in force at this turn`,
      ),
    ),
    terms([
      asked(),
      ...callTerms(record.calls.filter((call) => call.turn === turn)),
      ["Recorded", [`${at}, as event ${event}`, record.turns[turn].actor && [", by ", actor(record.turns[turn])]]],
    ]),
  );
}

function drawTurn() {
  const { record, turn } = now;
  const last = record.turns.length - 1;
  const where = el("bdi", visible(record.id));
  for (const selector of ["#turn .stepper", "#turn .columns", "#answer"]) $(selector).hidden = last < 0;
  fill(
    $("#turn-title"),
    last < 0
      ? "The model has not been called yet"
      : [`Turn ${turn} `, el("span.muted", `of 0\u2013${last} in `, where)],
  );
  if (last < 0) return;
  Object.assign($("#slider"), { max: last, value: turn });
  $("#earlier").ariaDisabled = turn === 0;
  $("#later").ariaDisabled = turn === last;
  const groups = record.missing(turn);
  drawAnswer(groups);
  drawSeen();
  drawMissing(groups);
}
