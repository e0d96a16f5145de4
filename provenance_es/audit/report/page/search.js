// Search through every window that the page holds, the chosen one first.

const QUOTES = /["'\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb]/g;

/** Case and spacing do not count. Nor do quotation marks: they may enclose the phrase, be curled or be escaped. */
function patternOf(query) {
  const escaped = query.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const bare = escaped.replace(QUOTES, "").trim();
  const ends = new RegExp(`^(?:${QUOTES.source}|\\s)+|(?:${QUOTES.source}|\\s)+$`, "g");
  const source = bare ? escaped.replace(ends, "").replace(QUOTES, () => `(?:\\\\?${QUOTES.source})?`) : escaped;
  return new RegExp(source.replace(/\s+/g, "\\s+"), "iu");
}

/** All of a window that can be searched for, as { text, title, open }, with the number of a message. */
function searchable(record) {
  const found = record.messages.map((message, number) => ({
    text: record.plain(message.text),
    title: `Message ${number}, ${message.role}`,
    open: () => openMessages([number]),
    number,
  }));
  const add = (title, texts) => {
    const cards = () => texts.map((text) => card(record.texts[text].role, [], blocksOf(text, new Map(), true)));
    found.push({ text: texts.map((text) => record.plain(text)).join("\n"), title, open: () => sheet(title, cards()) });
  };
  for (const [part, title] of Object.entries({ system: "System prompt", tools: "Tools" })) {
    for (const text of new Set(record.frames.map((frame) => frame[part]))) if (text !== null) add(title, [text]);
  }
  for (const { kind, name, items } of record.slots) {
    const title = { summary: `Summary ${name}`, added: "Text of the observed pruner" }[kind];
    if (title)
      add(
        title,
        items.map(([text]) => text),
      );
  }
  for (const { turn, response_id: text } of record.calls) {
    if (text) found.push({ text, title: `The response at turn ${turn}`, open: () => visitTurn(turn) });
  }
  for (const act of record.acts) {
    const policy = act.kind === "policy" && record.policies[act.policy];
    const words = [act.title, act.actor, act.quote !== null && record.plain(act.quote), policy && policy.hash];
    if (policy) words.push(flattened(policy.settings).map((pair) => pair.join(": ")));
    const title = policy ? `Policy ${act.policy + 1}` : `Event ${act.event}, turn ${act.turn}`;
    found.push({ text: present(words).join(" \u00b7 "), title, open: () => openAct(act) });
  }
  return found;
}

function hitsIn(row, pattern) {
  const record = recordOf(row);
  const itself = ROWS.length > 1 ? [{ text: labelsOf(row), title: "Window", open: () => visit("window") }] : [];
  const all = record ? [...itself, ...(record.searchable ??= searchable(record))] : itself;
  return all.filter(({ text }) => pattern.test(text)).map((hit) => ({ ...hit, row }));
}

/** Marks the matches in the open dialog, and brings the first into sight. */
function highlight(pattern) {
  for (const more of $$("#sheet .more")) more.click();
  const walker = document.createTreeWalker($("#sheet-body"), NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes.filter((each) => pattern.test(each.data))) {
    const parts = node.data.split(new RegExp(`(${pattern.source})`, pattern.flags));
    node.replaceWith(
      fill(
        new DocumentFragment(),
        parts.map((part, place) => (place % 2 ? el("mark", part) : part)),
      ),
    );
  }
  $("#close").focus();
  ($("#sheet .message mark") ?? $("#sheet mark"))?.scrollIntoView({ block: "center" });
}

function hitButton({ text, title, open, number, row }, pattern) {
  const { index, 0: words } = pattern.exec(text);
  const before = text.slice(Math.max(0, index - 50), index).replace(/^[\udc00-\udfff]/, "");
  const after = opening(text.slice(index + words.length), 90);
  const [lead, trail] = [index > 50, index + words.length + 90 < text.length].map((cut) => cut && "\u2026");
  const step = row === now.row && number >= 0 && now.record.step(number, now.turn);
  const follow = () => {
    if (row !== now.row) {
      chooseWindow(row);
      remember("window", "pushState");
      $("#window").scrollIntoView();
    }
    open();
    if ($("#sheet").open) highlight(pattern);
  };
  const heading = el(
    "span.line",
    el("b", title),
    ROWS.length > 1 && named(row.id),
    step && el("span.muted", badge(step.status), `, as of turn ${now.turn}`),
  );
  return button(
    "hit",
    follow,
    heading,
    el("bdi", lead, visible(before), el("mark", visible(words)), visible(after), trail),
  );
}

/** Why a search may have missed something. */
function blindSpots() {
  const absent = (why) => ROWS.slice(0, PAGE.full).some((row) => recordOf(row).absent.includes(why));
  const rowsOnly = ROWS.length - PAGE.full;
  return present([
    !PAGE.text && "This page was drawn without text, so no message could be searched.",
    PAGE.text && absent("withheld") && "Some text is not in this copy, and could not be searched.",
    absent("damaged") && "Some text does not match the record, and was not searched.",
    ROWS.some((row) => row.erased) && "Text that was erased cannot be found.",
    rowsOnly > 0 && `Of ${counted(rowsOnly, "window")} the page holds only the row, so their text was not searched.`,
  ]);
}

function search() {
  const query = $("#search").value.trim();
  $("#found").hidden = !query;
  if (!query) return;
  const pattern = patternOf(query);
  const hits = present([now.row, ROWS.filter((row) => row !== now.row)]).flatMap((row) => hitsIn(row, pattern));
  const windows =
    ROWS.length > 1 && hits.length > 0 && ` in ${counted(new Set(hits.map(({ row }) => row)).size, "window")}`;
  const [, noun, digits] = /^(turn|message|)\s*(\d+)$/i.exec(query) ?? [];
  const offers = (word, list) => digits && ["", word].includes(noun.toLowerCase()) && +digits < list?.length;
  const status = el("p.muted", counted(hits.length, "match", "matches"), windows, ". ", blindSpots().join(" "));
  fill(
    $("#found"),
    offers("turn", now.record?.turns) && button("hit", () => visitTurn(+digits), el("b", `Go to turn ${+digits}`)),
    offers("message", now.record?.messages) &&
      button("hit", () => openMessages([+digits]), el("b", `Open message ${+digits}`)),
    Object.assign(status, { role: "status" }),
    paged(el("div"), hits, 30, (hit) => hitButton(hit, pattern)),
  );
}
