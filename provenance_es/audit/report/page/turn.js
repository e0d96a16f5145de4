// One turn: what the model saw, what was missing, who removed it, and under which policy.

const FORMS = {
  repaired: "repaired so that the provider accepts it",
  added: "the observed pruner's own text",
  receipt: "Receipt",
  gap: "Gap marker",
  "recall-start": "Recall marker",
  "recall-end": "Recall marker",
};
const MARKERS = new Set(["receipt", "gap", "recall-start", "recall-end"]);
const ERASED_SINCE = "The model saw the original here. It has been erased since.";

/** A slot's messages as they stood in the view of a turn. */
function slotCards(slot, tools, turn) {
  const { record } = now;
  const [first, last] = slot.span;
  const status = { excerpt: "excerpted", summary: "summarised", part: "part" }[slot.kind];
  const numbers = ["whole", "repaired", "excerpt"].includes(slot.kind) ? segmentOf(first).filter((n) => n <= last) : [];
  const erasedSince = (n) =>
    record.messages[n].life.at(-1)?.status === "erased" && record.step(n, turn)?.status !== "erased";
  const note = (slot.erased || numbers.some(erasedSince)) && el("p.absent", ERASED_SINCE);
  return slot.items.map(([text, number], place) => {
    const content = [blocksOf(text, tools), !place && note];
    if (MARKERS.has(slot.kind)) {
      const gone = () => openMessages([...record.messages.keys()].slice(first, last + 1));
      const originals = slot.kind === "gap" && button("link.screen", gone, "What stood here");
      return el("article.message.marker", el("span.label", FORMS[slot.kind]), content, originals);
    }
    const own = number === null ? numbers : [number];
    const shown = status ?? (own.length && record.step(own[0], turn)?.status);
    const heading = [
      own.length > 0 && link(() => openMessages(own), messageSpan(own[0], own.at(-1))),
      !own.length &&
        first >= 0 &&
        el("span.muted", `${slot.name ? `summary ${slot.name}, ` : ""}from ${messageSpan(first, last)}`),
      FORMS[slot.kind] && el("span.muted", FORMS[slot.kind]),
      slot.bare && record.texts[text].role === "assistant" && el("span.muted", "without its thinking"),
      shown && shown !== "kept" && badge(shown),
    ];
    return card(record.texts[text].role ?? record.messages[number]?.role, heading, content);
  });
}

function drawSeen() {
  const { record, turn } = now;
  const { system, tools } = record.frames[record.turns[turn].frame];
  const calls = new Map();
  const request = () => {
    const json = record.request(turn);
    return json === null ? el("p.absent", "Some of its text is not in this copy.") : el("pre.text.mono", json);
  };
  const offered = record.texts[tools]?.blocks?.length;
  fill(
    $("#seen"),
    system !== null &&
      card("system", [el("span.muted", "the system prompt"), badge("pinned")], blocksOf(system, calls)),
    tools !== null &&
      folded("plain.tools", offered ? `${counted(offered, "tool")} on offer` : "Tools", () => blocksOf(tools, calls)),
    paged(el("div"), record.view(turn), 150, (slot) => el("div", slotCards(slot, calls, turn))),
    folded("plain.request", "The exact request, as JSON", request),
  );
}

function reasonOf({ status, reason }) {
  const words = WORDS.reasons[reason] ?? reason;
  return reason === "summary" && status === "pruned" ? `${words}, and has since left too` : words;
}

function missingGroup([act, entries]) {
  const doors = (key) => (act?.doors ?? []).filter(([lost]) => lost === key).map(([, what]) => `${what}. `);
  const entry = ({ key, numbers, step }) =>
    el(
      "li",
      el(
        "div.line",
        keyLinks(numbers),
        el("span.muted", rolesOf(numbers)),
        doors(key).length > 0 && el("span.tag", "protected"),
        badge(step.status),
      ),
      preview(numbers.map((number) => now.record.messages[number].text)),
      step.reason && el("div.why", doors(key), `${capital(reasonOf(step))}.`),
    );
  const heading = act ? cause(act) : "The record does not say how these left.";
  return el("article.group", el("header", heading), paged(el("ul"), entries, 25, entry));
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
      cell("The model saw", `${figure(messages - lost)} of ${counted(messages, "message")} in full`, [
        `${counted(tokens, "token")}, of a budget of ${figure(record.budget(turn))}`,
        record.view(turn).some((slot) => slot.bare) && ". Some of its own earlier thinking was left out",
      ]),
      cell(
        "Missing or cut",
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
    el(
      "p.muted.stamp",
      `Recorded ${at}, as event ${event}`,
      record.turns[turn].actor && [", by ", actor(record.turns[turn])],
      ".",
    ),
  );
}

function drawTurn() {
  const { record, turn } = now;
  const last = record.turns.length - 1;
  for (const selector of ["#turn .stepper", "#turn .columns", "#answer"]) $(selector).hidden = last < 0;
  fill(
    $("#turn-title"),
    last < 0 ? "The model has not been called yet" : [`Turn ${turn} `, el("span.muted", `of 0\u2013${last}`)],
  );
  if (last < 0) return;
  Object.assign($("#slider"), { max: last, value: turn });
  $("#earlier").ariaDisabled = turn === 0;
  $("#later").ariaDisabled = turn === last;
  const groups = record.missing(turn);
  drawAnswer(groups);
  drawSeen();
  const nothing = el("p.empty", "Nothing. The model saw every message of the conversation so far, in full.");
  fill($("#missing"), groups.length ? paged(el("div"), groups, 12, missingGroup) : nothing);
}
