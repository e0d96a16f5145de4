// Prunes, policies, escalations and the other recorded acts.

/** Who or what is behind an act. */
function agent(act) {
  const { acts } = now.record;
  if (act.cause === "budget") return "the policy's budget rule";
  if (act.cause === "observed") return ["the observed pruner", act.actor !== null && [" (", actor(act), ")"]];
  if (act.cause !== "proposal") return [`${act.cause} by `, actor(act)];
  const [proposal, approval] = [acts[act.proposal] ?? act, acts[act.approval]];
  const proposer = proposal.summariser ? "the summariser" : ["a proposal from ", actor(proposal)];
  return [proposer, approval && [", approved by ", actor(approval)]];
}

const byline = (act) => [act.actor !== null && ["by ", actor(act), ", "], "at ", turnLink(act.turn)];

/** The sentence that says how some messages came or went. */
function cause(act) {
  const title = link(() => openAct(act), act.title);
  const by = act.kind === "prune" ? el("b", agent(act)) : act.actor !== null && actor(act);
  const who = by && [" by ", by, ","];
  const reasoned = now.record.acts[act.proposal] ?? act;
  const under = act.cause === "observed" ? ", judged against " : ", under ";
  const quote = reasoned.quote !== null && [" ", quotation(reasoned)];
  return [title, ",", who, " at ", turnLink(act.turn), under, policyLink(act.policy), ".", quote];
}

function pruneReason(act) {
  const { acts, policies } = now.record;
  if (act.cause === "observed")
    return "Another pruner left these out of its request. Its reasons are not on the record.";
  if (act.cause === "budget") {
    const budget = figure(policies[act.policy].settings.budget);
    const caller = act.actor !== null && [" The turn was asked for by ", actor(act), "."];
    return [`The view had grown to ${counted(act.before, "token")}, over the budget of ${budget}.`, caller];
  }
  const given = [acts[act.proposal], acts[act.approval]].filter((each) => each && each.quote !== null);
  return given.length ? given.map((each) => el("div", actor(each), ": ", quotation(each))) : "None was given.";
}

function denominatorOf(act) {
  const { scores = [], before, after, queries, stable, passes } = act.denominator ?? {};
  const reasons = new Map(act.removed);
  const subject = (key) => [el("div", keyLink(key)), keyPreview(key)];
  const outcome = (key) => {
    const reason = reasons.get(key);
    const opened = now.record.messages[key] && now.record.step(key, act.turn)?.status === "shortened";
    const gone = opened ? "shortened" : "pruned";
    const status = { size: "excerpted", summary: "summarised" }[reason] ?? (reasons.has(key) ? gone : "kept");
    return [badge(status), reason && el("div.why", `${capital(reasonOf({ reason }))}.`)];
  };
  if (!scores.length)
    return table(["Removed", "Outcome"], [...reasons.keys()], 60, (key) => [subject(key), outcome(key)]);
  const share = (score, total) => (total ? `${((100 * score) / total).toFixed(1)}%` : "\u2013");
  const stays = (key) => !reasons.has(key) || reasons.get(key) === "size";
  const ranked = [...scores].reverse().sort((a, b) => b[1] - a[1]);
  const asked = queries.filter((query) => query >= 0);
  return [
    el("h3", "The denominator: everything that was weighed"),
    el(
      "p.muted",
      `${counted(scores.length, "item")} scored ${figure(before)} in all, and those that stayed ${figure(after)}. `,
      asked.length > 0 && ["Relevance was judged against ", keyLinks(asked), ". "],
      "A score has no unit: what counts is its weight, which is its share of the total. ",
      "Pins are not scored. The newest message, the user's words and failures can stay whatever their score.",
      !stable &&
        el("b", ` The scores did not settle in ${counted(passes, "pass", "passes")}, so the first was applied.`),
    ),
    table(["#Rank", "Item", "#Score", "#Weight before", "#Weight after", "Outcome"], ranked, 60, ([key, score], at) => [
      at + 1,
      subject(key),
      figure(score),
      share(score, before),
      stays(key) ? share(score, after) : "\u2013",
      outcome(key),
    ]),
  ];
}

function pruneDetails(act) {
  const digests = Object.entries(act.digests ?? {}).map(([name, digest]) => [capital(name), el("code", digest)]);
  return [
    terms([
      ["Removed by", el("span.sentence", agent(act))],
      ["Reason", pruneReason(act)],
      [act.cause === "observed" ? "Judged against" : "Under", el("span.sentence", policyLink(act.policy))],
      ["When", ["At ", turnLink(act.turn), `. Recorded ${act.at}, as event ${act.event}.`]],
      ...(act.doors ?? []).map(([key, what]) => ["Protected", [`${what}: `, keyLink(key)]]),
    ]),
    denominatorOf(act),
    digests.length > 0 && folded("plain", "Digests on the record", () => terms(digests)),
  ];
}

function pruneRow(act) {
  const summary = [
    el("b", act.title),
    el("span", act.turn < now.record.turns.length ? `turn ${act.turn}` : "at the end"),
    el("span", `${figure(act.before)} \u2192 ${counted(act.after ?? act.before, "token")}`),
    el("span", `${counted(act.removed.length, "item")} cut by `, agent(act)),
    el("span.muted", `policy ${act.policy + 1}`),
  ];
  return folded("prune", summary, () => pruneDetails(act));
}

function actDetails(act) {
  const resolution = now.record.acts[act.resolution];
  const about = act.about.filter(([, keys]) => keys?.length !== 0);
  const verb = act.proposed ? "Proposed" : act.kind === "escalation" ? "Raised" : "Recorded";
  const answer = resolution?.approved ? "Approved " : "Dismissed ";
  return [
    about.map(([label, keys]) => el("div", label, keys && [": ", keyLinks(keys)])),
    el("div.stamp", `${verb} `, byline(act), el("span.muted", ` (${act.at}, event ${act.event})`)),
    act.quote !== null && el("div", quotation(act)),
    resolution && el("div.resolution", el("b", answer), byline(resolution), ": ", quotation(resolution)),
  ];
}

function actRow(act) {
  const open = act.kind === "escalation" && act.resolution === null;
  const tag = act.kind !== "other" && el("span.tag", open ? "open escalation" : act.kind);
  return el(`article.act.${act.kind}${open ? ".open" : ""}`, el("header", el("b", act.title), tag), actDetails(act));
}

function flattened(settings, prefix = "") {
  return Object.entries(settings).flatMap(([name, value]) =>
    value?.constructor === Object ? flattened(value, `${prefix}${name}.`) : [[prefix + name, JSON.stringify(value)]],
  );
}

function policyCard(place, open) {
  const { policies, turns } = now.record;
  const { hash, settings, changes } = policies[place];
  const act = now.record.ofKind("policy")[place];
  const [first, last] = [turns.findIndex((t) => t.policy === place), turns.findLastIndex((t) => t.policy === place)];
  const setting = (name) => [
    el("code", visible(name)),
    el("div.why", Object.hasOwn(WORDS.settings, name) && WORDS.settings[name]),
  ];
  const value = (json) => prose(json, "div.text.mono");
  const all = folded("plain", "All settings", () =>
    table(["Setting", "Value"], flattened(settings), 100, ([name, json]) => [setting(name), value(json)]),
  );
  if (open) all.unfold();
  const proof = act.approver
    ? ["Signed by the approver ", el("code", visible(act.approver)), "."]
    : "No approver signed this change, so its author is asserted, not authenticated.";
  return el(
    "article.act",
    el(
      "header",
      el("b", `Policy ${place + 1}`),
      el(
        "span",
        first < 0 ? "in force for no turn" : `in force for ${first === last ? "turn" : "turns"} ${span(first, last)}`,
      ),
      el("span", `budget of ${counted(settings.budget, "token")}`),
    ),
    el("div", `${act.title}. `, place > 0 && proof),
    actDetails(act),
    el("div.muted.stamp", "SHA-256 ", el("code", hash)),
    changes.length > 0 &&
      table(["Changed", "From", "To"], changes, 100, ([name, old, to]) => [setting(name), value(old), value(to)]),
    all,
  );
}

const openPolicy = (place) => sheet(`Policy ${place + 1}`, policyCard(place, true));

function openAct(act) {
  if (act.kind === "policy") openPolicy(act.policy);
  else if (act.kind === "prune") sheet(act.title, pruneDetails(act));
  else sheet(`Event ${act.event}`, actRow(act));
}

function drawActs() {
  const { record } = now;
  const list = (section, items, size, draw, none) =>
    fill($(`${section} > div`), items.length ? paged(el("div"), items, size, draw) : el("p.empty", none));
  list("#prunes", record.ofKind("prune"), 25, pruneRow, "Nothing was pruned.");
  list("#policies", record.policies, 25, (_, place) => policyCard(place), "No policy can be read.");
  list("#attention", record.ofKind(...ALERTS), 25, actRow, "There were none.");
  list(
    "#others",
    record.ofKind("other"),
    15,
    actRow,
    "There were no recalls, pins, proposals, erasures or other acts.",
  );
}
