// Messages, and the names of things that can be opened.

const ROLES = { system: "System", user: "User", assistant: "Assistant", tool: "Tool" };
const STATUSES = {
  pinned: ["Pinned", "in the view, pinned so that no prune can remove it"],
  kept: ["Kept", "in the view, in full"],
  recalled: ["Recalled", "back in the view, in full"],
  excerpted: ["Excerpted", "in the view only as an excerpt"],
  shortened: ["Opening only", "an answer that is in the view only as its first sentence"],
  part: ["Recalled in part", "out of the view, but for a part that was recalled"],
  summarised: ["Summarised", "out of the view, with a summary in its place"],
  pruned: ["Pruned", "out of the view"],
  withdrawn: ["Withdrawn", "withdrawn from the conversation"],
  erased: ["Erased", "erased for good"],
};
const ABSENT = {
  withheld: "The text is not in this copy of the record.",
  damaged: "The stored text does not match the record, so it is not shown.",
  erased: "The text was erased.",
};
const CLAMP = { characters: 700, lines: 8 };
const IMAGES = { iVBOR: "png", "/9j/": "jpeg", R0lGOD: "gif", UklGR: "webp" };

/** The chosen window's row, its record if the page holds it in full, and its chosen turn. */
const now = { row: null, record: null, turn: -1 };

const swatch = (status) => shape("svg", { class: "swatch", "aria-hidden": true }, shape("rect", { class: status }));
const badge = (status) =>
  Object.assign(el("span.badge", swatch(status), STATUSES[status][0]), { title: STATUSES[status][1] });
const span = (first, last) => (first === last ? `${first}` : `${first}\u2013${last}`);
const messageSpan = (first, last) => `${first === last ? "message" : "messages"} ${span(first, last)}`;
const actor = (act) => (act.actor === null ? "an unnamed caller" : named(act.actor));

function turnLink(turn) {
  return turn < now.record.turns.length ? link(() => visitTurn(turn), `turn ${turn}`) : "the end, after the last turn";
}

function policyLink(place) {
  const { hash } = now.record.policies[place] ?? { hash: "" };
  return [link(() => openPolicy(place), `policy ${place + 1}`), " ", el("code.muted", hash.slice(0, 8))];
}

/** A link to a message's segment or to a summary. */
function keyLink(key) {
  if (key === "policy") return "the system prompt or the policy's instructions";
  if (typeof key === "string") return link(() => openSummary(key), `summary ${key}`);
  const numbers = segmentOf(key);
  return numbers.length ? link(() => openMessages(numbers), messageSpan(numbers[0], numbers.at(-1))) : `message ${key}`;
}

const segmentOf = (key) => now.record.segments.get(now.record.messages[key]?.segment) ?? [];

/** Links to some messages and summaries, with neighbours as one. */
function keyLinks(keys) {
  const runs = [];
  for (const key of keys) {
    if (!now.record.messages[key]) runs.push(key);
    else if (Array.isArray(runs.at(-1)) && runs.at(-1).at(-1) === key - 1) runs.at(-1).push(key);
    else runs.push([key]);
  }
  const one = (run) => link(() => openMessages(run), messageSpan(run[0], run.at(-1)));
  return joined(
    runs.map((run) => (Array.isArray(run) ? one(run) : keyLink(run))),
    ", ",
  );
}

function rolesOf(numbers) {
  return [...new Set(numbers.map((number) => ROLES[now.record.messages[number].role]))].join(", ");
}

/** The first words of some texts, on one line. */
function preview(texts) {
  const { record } = now;
  const words = texts
    .map((text) => opening(record.plain(text), 200))
    .join(" ")
    .replace(/\s+/g, " ");
  const absent = texts.map((text) => record.texts[text].absent).find(Boolean);
  return words.trim() ? el("bdi.preview", visible(opening(words, 200))) : absent && el("i.preview", `text ${absent}`);
}

function keyPreview(key) {
  const { messages, slots, summaries } = now.record;
  const items = slots[summaries[key]]?.items.map(([text]) => text);
  return preview(items ?? segmentOf(key).map((number) => messages[number].text));
}

/** A text in full, or its start with the rest a click away. */
function prose(text, name, whole) {
  const start = opening(text, CLAMP.characters).split("\n").slice(0, CLAMP.lines).join("\n");
  const short = !whole && start.length < text.length - 80;
  const body = Object.assign(el(name, visible(short ? start : text)), { dir: "auto" });
  const more = button(
    "link.more",
    () => {
      fill(body, visible(text));
      focusOn(body);
      more.remove();
    },
    `\u2026 show all ${figure(text.length)} characters`,
  );
  return [body, short && more];
}

/** Only a bitmap that the message itself holds is drawn. An address is shown as text, and never fetched. */
function attachment(text) {
  const data = text.replace(/^data:[^,]*;base64,/, "");
  const start = Object.keys(IMAGES).find((magic) => data.startsWith(magic));
  if (!start) return prose(text, "div.text.mono");
  return Object.assign(el("img"), { src: `data:image/${IMAGES[start]};base64,${data}`, alt: "An attached image" });
}

/** `tools` remembers which tool each call went to, so that its result can say so. */
function blocksOf(text, tools, whole) {
  const { absent, blocks } = now.record.texts[text];
  if (absent) return el("p.absent", ABSENT[absent]);
  return blocks.map((block) => {
    const label = (...words) => el("p.label", words);
    if (block.kind === "call") {
      tools.set(block.call, block.name ?? "");
      return [label("Calls the tool ", named(block.name ?? "")), prose(block.text, "div.text.mono", whole)];
    }
    if (block.kind === "result") {
      return label(block.error ? "Error" : "Result", tools.has(block.call) && [" from ", named(tools.get(block.call))]);
    }
    if (block.kind === "media") return [label("Attachment"), attachment(block.text)];
    const mono = block.kind === "opaque" || block.trust === "tool";
    return [block.kind === "thinking" && label("Thinking"), prose(block.text, `div.text${mono ? ".mono" : ""}`, whole)];
  });
}

function card(role, heading, ...content) {
  return el(`article.message.${role}`, el("header", el("b", ROLES[role] ?? "Message"), heading), content);
}

/** The reason, decision or query that came with an act. */
function quotation(act) {
  const { record } = now;
  const [{ absent }, erasure] = [record.texts[act.quote], record.acts[act.erasure]];
  if (erasure) return el("i.muted", "The words given with it were later erased ", byline(erasure), ".");
  return absent ? el("i.muted", `text ${absent}`) : el("q", prose(record.plain(act.quote), "bdi"));
}

/** Opens the dialog. Its title and `gist` stay in sight while the content scrolls. */
function sheet(title, content, gist) {
  const where = ROWS.length > 1 && el("span.muted", " in ", el("bdi", visible(now.row.id)));
  fill($("#sheet-head"), Object.assign(el("h2", title, where), { id: "sheet-title" }), gist && el("p", gist));
  fill($("#sheet-body"), content);
  if (!$("#sheet").open) $("#sheet").showModal();
  $("#sheet").scrollTop = 0;
  $("#close").focus();
}

const since = ({ turn }) => (turn < now.record.turns.length ? ["From ", turnLink(turn)] : "After the last turn");

/** Messages as they were given, each with all that became of it. */
function openMessages(numbers) {
  const { record } = now;
  const tools = new Map();
  const history = (step) => [
    since(step),
    [badge(step.status), step.act && el("div", cause(step.act), step.reason && ` Reason: ${reasonOf(step)}.`)],
  ];
  const story = (number, place) => {
    const { role, text, tokens, life } = record.messages[number];
    const told = (steps) => steps?.map(({ turn, status, act }) => [turn, status, act?.index]).join();
    const same = told(life) === told(record.messages[numbers[place - 1]]?.life);
    const heading = el("span.muted", `message ${number}, ${counted(tokens, "token")}`);
    return el(
      "div",
      !same && el("div.story", terms(life.map(history))),
      card(role, heading, blocksOf(text, tools, numbers.length === 1)),
    );
  };
  const left = numbers.length === 1 && record.messages[numbers[0]].life.find((step) => !WHOLE.has(step.status));
  const gist = left
    ? [badge(left.status), " at ", turnLink(left.turn)]
    : numbers.length === 1 && "It never left the view.";
  sheet(capital(messageSpan(numbers[0], numbers.at(-1))), paged(el("div"), numbers, 20, story), gist);
}

function openSummary(name) {
  const slot = now.record.slots[now.record.summaries[name]];
  sheet(`Summary ${name}`, slot ? slotCards(slot, new Map(), -1) : "There is no such summary.");
}
