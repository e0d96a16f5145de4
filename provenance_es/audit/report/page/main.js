// Search, the keyboard, the address, and the start.

const PRINTED = 50;

/** Everything that can be searched for, as { text, title, open }, with the number of a message. */
function searchable(record) {
  const found = record.messages.map((message, number) => ({
    text: record.plain(message.text),
    title: `Message ${number}, ${message.role}`,
    open: () => openMessages([number]),
    number,
  }));
  const add = (title, texts) => {
    const open = () =>
      sheet(
        title,
        texts.map((text) => card(record.texts[text].role, [], blocksOf(text, new Map(), true))),
      );
    found.push({ text: texts.map((text) => record.plain(text)).join("\n"), title, open });
  };
  for (const text of new Set(record.frames.map((frame) => frame.system)))
    if (text !== null) add("System prompt", [text]);
  for (const text of new Set(record.frames.map((frame) => frame.tools))) if (text !== null) add("Tools", [text]);
  for (const { kind, name, items } of record.slots) {
    const title = { summary: `Summary ${name}`, added: "Text of the observed pruner" }[kind];
    if (title)
      add(
        title,
        items.map(([text]) => text),
      );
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

function search() {
  const { record } = now;
  const query = $("#search").value.trim();
  $("#found").hidden = !query;
  if (!query) return;
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+"), "iu");
  record.searchable ??= searchable(record);
  const hits = record.searchable.filter(({ text }) => pattern.test(text));
  const hit = ({ text, title, open, number }) => {
    const { index, 0: words } = pattern.exec(text);
    const before = text.slice(Math.max(0, index - 50), index).replace(/^[\udc00-\udfff]/, "");
    const after = opening(text.slice(index + words.length), 90);
    const [lead, trail] = [index > 50, index + words.length + 90 < text.length].map((cut) => cut && "\u2026");
    const step = number >= 0 && record.step(number, now.turn);
    const heading = el(
      "span.line",
      el("b", title),
      step && el("span.muted", badge(step.status), `, as of turn ${now.turn}`),
    );
    return button(
      "hit",
      open,
      heading,
      el("bdi", lead, visible(before), el("mark", visible(words)), visible(after), trail),
    );
  };
  const [, noun, digits] = /^(turn|message|)\s*(\d+)$/i.exec(query) ?? [];
  const offers = (word, list) => digits && ["", word].includes(noun.toLowerCase()) && +digits < list.length;
  fill(
    $("#found"),
    offers("turn", record.turns) && button("hit", () => visitTurn(+digits), el("b", `Go to turn ${+digits}`)),
    offers("message", record.messages) &&
      button("hit", () => openMessages([+digits]), el("b", `Open message ${+digits}`)),
    Object.assign(el("p.muted", `${counted(hits.length, "match", "matches")} in this window`), { role: "status" }),
    paged(el("div"), hits, 30, hit),
  );
}

function chooseTurn(turn) {
  const { record } = now;
  if (!Number.isInteger(turn) || !record.turns.length) return;
  now.turn = Math.max(0, Math.min(turn, record.turns.length - 1));
  moveCursor();
  drawTurn();
  // Browsers limit how often the address may change, and a held key would pass that limit.
  clearTimeout(now.timer);
  const address = `#${record.place ? `window=${record.place}&` : ""}turn=${now.turn}`;
  now.timer = setTimeout(() => history.replaceState(null, "", address), 200);
}

function visitTurn(turn) {
  $("#sheet").close();
  $("#found").hidden = true;
  chooseTurn(turn);
  $("#turn").scrollIntoView();
  $("#turn-title").focus({ preventScroll: true });
}

function chooseWindow(place) {
  clearTimeout(now.timer);
  now.record = new WindowRecord(place);
  now.turn = now.record.turns.length - 1;
  $("#windows").value = place;
  Object.assign($("#jump"), { max: now.turn, value: "", disabled: now.turn < 0 });
  drawFacts();
  drawPicture();
  drawTurn();
  drawActs();
}

/** An address such as #turn=27 or #window=1&turn=27 leads to that turn. */
function follow() {
  const address = new URLSearchParams(location.hash.slice(1));
  const asked = Number(address.get("window"));
  const place = Number.isInteger(asked) && $("#windows").options[asked] ? asked : 0;
  if (!now.record || ((address.has("turn") || address.has("window")) && place !== now.record.place))
    chooseWindow(place);
  if (address.has("turn")) visitTurn(Number(address.get("turn")));
  else if (address.has("window")) $(address.has("attention") ? "#attention" : "#life").scrollIntoView();
}

function onPictureKey(event) {
  const far = now.record.turns.length;
  const steps = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowDown: -1,
    ArrowUp: 1,
    PageDown: -10,
    PageUp: 10,
    Home: -far,
    End: far,
  };
  if (event.key === "Enter") visitTurn(now.turn);
  else if (steps[event.key]) chooseTurn(now.turn + steps[event.key]);
  else return;
  event.preventDefault();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || $("#sheet").open) return;
  const results = [$("#search"), ...$("#found").querySelectorAll("button")];
  const place = results.indexOf(event.target);
  const down = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const field = { "/": $("#search"), t: $("#jump") }[event.key];
  if (place >= 0 && down) results[place + down]?.focus();
  else if (place >= 0 && event.key === "Escape") {
    $("#search").focus();
    $("#found").hidden = true;
  } else if (place === 0 && event.key === "Enter") results[1]?.click();
  else if (event.target.matches("input:not([type=checkbox]), select")) return;
  else if (along && !event.shiftKey) chooseTurn(now.turn + along);
  else if (field) field.focus();
  else return;
  event.preventDefault();
}

/** Paper has no buttons, so the view is printed whole, as is each list that would not run to dozens of pages. */
function unfoldForPrint() {
  drawPicture(PLOT.paper);
  const due = (rest) => rest.left > 0 && (rest.left <= PRINTED || rest.closest("#seen"));
  const lists = () => [...document.querySelectorAll(".rest")].filter(due);
  while (lists().length) lists().forEach((rest) => rest.lastChild.click());
  for (const more of document.querySelectorAll(".more")) more.click();
}

const on = (selector, type, listener) => $(selector).addEventListener(type, listener);
on("#search", "input", search);
on("#search", "focus", ({ target }) => {
  target.select();
  search();
});
on("#jump", "input", ({ target }) => {
  chooseTurn(target.valueAsNumber);
  if (target.value) $("#turn").scrollIntoView();
});
on("#jump", "keydown", ({ key, target }) => key === "Enter" && visitTurn(target.valueAsNumber));
on("#jump", "blur", ({ target }) => (target.value = ""));
on("#slider", "input", ({ target }) => chooseTurn(target.valueAsNumber));
on("#earlier", "click", () => chooseTurn(now.turn - 1));
on("#later", "click", () => chooseTurn(now.turn + 1));
on("#read", "click", () => visitTurn(now.turn));
on("#windows", "change", ({ target }) => chooseWindow(Number(target.value)));
on("#zoom", "change", () => drawPicture());
on("#close", "click", () => $("#sheet").close());
on("#sheet", "click", ({ target }) => target === $("#sheet") && $("#sheet").close());
on("#picture", "click", (event) => chooseTurn(under(event).turn));
on("#picture", "pointermove", point);
on("#picture", "pointerleave", () => point(null));
on("#picture", "keydown", onPictureKey);
on("main", "pointerdown", () => ($("#found").hidden = true));
addEventListener("keydown", onKey);
addEventListener("hashchange", follow);
addEventListener("resize", () => drawPicture());
addEventListener("afterprint", () => drawPicture());
addEventListener("beforeprint", unfoldForPrint);
follow();
