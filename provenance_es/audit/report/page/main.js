// The address, the keyboard, printing, and the start.

const PRINTED = 50;
const PARTS = "verdict fleet window life turn shown absent prunes policies attention others".split(" ");
// Browsers limit how often the address may change, and a held key would pass that limit.
const PAUSE = 350;
const written = { at: -PAUSE, timer: null };

/** An address names the window, the turn, the table's filters, and a part of the page unless that is the turn. */
function address(part, row = now.row) {
  const turn = row === now.row && now.turn >= 0;
  const fields = { ...(row && ROWS.length > 1 && { window: row.id }), ...(turn && { turn: now.turn }), ...filters() };
  return `#${new URLSearchParams(turn && part === "turn" ? fields : { ...fields, at: part })}`;
}

function updateLinks() {
  for (const each of $$("a[data-to]")) each.href = address(each.dataset.to);
}

function remember(part, how = "replaceState") {
  updateLinks();
  clearTimeout(written.timer);
  const write = () => {
    written.at = performance.now();
    history[how](null, "", address(part));
  };
  if (how === "pushState" || performance.now() - written.at > PAUSE) write();
  else written.timer = setTimeout(write, PAUSE);
}

function chooseTurn(turn, how) {
  const { record } = now;
  if (!Number.isInteger(turn) || !record?.turns.length) return;
  now.turn = Math.max(0, Math.min(turn, record.turns.length - 1));
  moveCursor();
  drawTurn();
  remember("turn", how);
}

function chooseWindow(row, turn = NaN) {
  const record = row && recordOf(row);
  const last = (record?.turns.length ?? 0) - 1;
  Object.assign(now, { row, record, turn: Number.isInteger(turn) ? Math.min(Math.max(0, turn), last) : last });
  document.body.classList.toggle("has-window", !!row);
  document.body.classList.toggle("has-record", !!record);
  for (const name of $$("#rows a")) name.ariaCurrent = name.row === row;
  $("#astray").hidden = true;
  if (!row) return;
  document.title = `Context report: ${row.id}`;
  fill($("#chosen"), el("bdi", visible(row.id)));
  drawFacts();
  drawLosses();
  if (!record) return;
  Object.assign($("#jump"), { max: last, value: "", disabled: last < 0 });
  drawPicture();
  drawTurn();
  drawActs();
}

function reveal(part) {
  $("#sheet").close();
  $(`#${part}`).scrollIntoView();
  focusOn($(`#${part} :is(h1, h2, h3)`));
  $("#found").hidden = true;
}

function visit(part) {
  remember(part, "pushState");
  reveal(part);
}

function visitTurn(turn) {
  chooseTurn(turn, "pushState");
  reveal("turn");
}

/** Makes the page show what its address says. A window that is not here is never replaced by another. */
function follow() {
  clearTimeout(written.timer);
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const row = "window" in fields ? ROWS.find(({ id }) => id === fields.window) : ROWS.length === 1 && ROWS[0];
  const part = PARTS.includes(fields.at) ? fields.at : "turn" in fields ? "turn" : "window" in fields && "window";
  setFilters(fields);
  chooseWindow(row || null, parseInt(fields.turn));
  updateLinks();
  if (row === undefined) {
    fill($("#astray"), "This page holds no window ", named(fields.window), ".").hidden = false;
    $("#astray").scrollIntoView();
  } else if (part) reveal(row && !now.record && !["verdict", "fleet"].includes(part) ? "window" : part);
}

function onClick(event) {
  const target = event.target.closest("a");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.row && target.row !== now.row) chooseWindow(target.row);
  visit(target.dataset.to ?? "window");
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
  const results = [$("#search"), ...$$("#found button")];
  const place = results.indexOf(event.target);
  const down = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const field = { "/": $("#search"), t: $("#jump") }[event.key];
  // Elsewhere the arrows scroll a table, and must not change a turn that is out of sight.
  const atTurn = event.target === document.body || event.target.closest("#life, #turn");
  if (place >= 0 && down) results[place + down]?.focus();
  else if (place >= 0 && event.key === "Escape") {
    $("#search").focus();
    $("#found").hidden = true;
  } else if (place === 0 && event.key === "Enter") results[1]?.click();
  else if (event.target.matches("input:not([type=checkbox]), select")) return;
  else if (along && atTurn && !event.shiftKey) stepTurn(along);
  else if (field) field.focus();
  else return;
  event.preventDefault();
}

/** A new turn replaces what had the focus, which then goes to the turn's heading. */
function stepTurn(along) {
  const focused = document.activeElement;
  chooseTurn(now.turn + along);
  if (!focused.isConnected) focusOn($("#turn-title"));
}

/** Paper has no buttons, so the view is printed whole, as is each list that would not run to dozens of pages. */
function unfoldForPrint() {
  const oneTurn = document.body.classList.contains("one-turn");
  const name = now.row ? `Window ${now.row.id}${oneTurn ? `, turn ${now.turn}` : ""}` : counted(ROWS.length, "window");
  const escaped = [...name].map((character) => `\\${character.codePointAt(0).toString(16)} `).join("");
  document.documentElement.style.setProperty("--sheet", `"${escaped}"`);
  drawPicture(PLOT.paper);
  $("#basis")?.setAttribute("open", "");
  const due = (rest) => rest.left > 0 && (rest.left <= PRINTED || rest.closest(oneTurn ? "#turn" : "#seen"));
  const lists = () => $$(".rest").filter(due);
  while (lists().length) lists().forEach((rest) => rest.lastChild.click());
  for (const more of $$(".more")) more.click();
}

function printTurn() {
  document.body.classList.add("one-turn");
  print();
}

function redraw() {
  drawPicture();
  if (ROWS.length > 1) drawChart();
}

const on = (selector, type, listener) => $(selector).addEventListener(type, listener);
on("#search", "input", search);
on("#search", "focus", ({ target }) => {
  target.select();
  search();
});
on("#finder", "focusout", ({ relatedTarget: next }) => {
  if (next && !next.closest("#finder, #sheet")) $("#found").hidden = true;
});
on("#jump", "input", ({ target }) => {
  chooseTurn(target.valueAsNumber);
  if (target.value) $("#turn").scrollIntoView();
});
on("#jump", "keydown", ({ key, target }) => key === "Enter" && visitTurn(target.valueAsNumber));
on("#jump", "blur", ({ target }) => (target.value = ""));
on("#filters", "input", () => {
  drawFleet();
  remember("fleet");
});
on("#filters", "submit", (event) => event.preventDefault());
on("#slider", "input", ({ target }) => chooseTurn(target.valueAsNumber));
on("#earlier", "click", () => stepTurn(-1));
on("#later", "click", () => stepTurn(1));
on("#print", "click", printTurn);
on("#own", "change", () => drawMissing());
on("#read", "click", () => visitTurn(now.turn));
on("#zoom", "change", () => drawPicture());
on("#close", "click", () => $("#sheet").close());
on("#sheet", "click", ({ target }) => target === $("#sheet") && $("#sheet").close());
on("#picture", "click", (event) => chooseTurn(under(event).turn));
on("#picture", "pointermove", point);
on("#picture", "pointerleave", () => point(null));
on("#picture", "keydown", onPictureKey);
on("main", "pointerdown", () => ($("#found").hidden = true));
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("hashchange", follow);
addEventListener("resize", redraw);
addEventListener("beforeprint", unfoldForPrint);
addEventListener("afterprint", () => {
  document.body.classList.remove("one-turn");
  redraw();
});
history.scrollRestoration = "manual";
offerFilters();
follow();
