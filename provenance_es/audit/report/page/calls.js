// What was asked of the provider at a turn, and what it reported.

const OUTCOMES = {
  complete: "The model answered",
  "tool-call": "The model called a tool",
  length: "The answer stopped at the limit on its length",
  filtered: "The provider filtered the answer, or the model refused",
  "cut-off": "The answer broke off",
  "too-long": "The provider refused the request as too long",
  error: "The call failed",
};

function usageOf(call) {
  const counts = { in: call.input_tokens, "of them cached": call.cached_tokens, out: call.output_tokens };
  const given = Object.entries(counts).filter(([, count]) => count !== undefined);
  const tokens = given.map(([what, count], place) => `${place ? figure(count) : counted(count, "token")} ${what}`);
  return given.length > 0 && `${tokens.join(", ")}${call.cumulative ? ", over several calls" : ""}`;
}

function callLine(call) {
  const details = [
    call.stop && ["stop reason ", el("code", visible(call.stop))],
    call.status && `status ${call.status}`,
    call.limit && `a limit of ${counted(call.limit, "token")}`,
    call.response_id && ["response ", el("code", visible(call.response_id))],
    call.source && ["as the log of ", named(call.source), " claims", call.at && `, at ${call.at}`],
    call.sent && ["SHA-256 of the bytes sent ", el("code", visible(call.sent))],
  ];
  const failed = !["complete", "tool-call", undefined].includes(call.outcome);
  const outcome = el(failed ? "span.alarm" : "span", OUTCOMES[call.outcome] ?? "No outcome was recorded");
  return [el("div", joined([outcome, usageOf(call)], ": ")), el("div.why", joined(details, " \u00b7 "))];
}

/** Terms for a turn's calls. A view that was sent again has several, with the same settings. */
function callTerms(calls) {
  if (!calls.length) return [["Call", el("span.muted", "The model and its reply were not recorded for this turn")]];
  const [{ asked, settings }] = calls;
  const models = [...new Set(present(calls.map((call) => call.model)))];
  const others = Object.entries(settings).filter(([name]) => name !== "model" || !asked);
  const differs = asked && models.some((model) => model !== asked) && [" (asked for as ", named(asked), ")"];
  return [
    ["Model", models.length ? [joined(models.map(named), ", "), differs] : el("span.muted", "Not recorded")],
    others.length > 0 && ["Settings", prose(others.map((pair) => pair.join(": ")).join(", "), "span.mono")],
    ...calls.map((call, place) => [calls.length > 1 ? `Call ${place + 1}` : "Call", callLine(call)]),
  ];
}
