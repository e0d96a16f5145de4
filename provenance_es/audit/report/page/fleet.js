// The chart and the table of all windows. Both show the rows that pass the filters.

const [HOUR, DAY] = [3600, 86400];
const CHART = { left: 48, right: 8, top: 8, height: 100, bottom: 22 };
const CONCERNS = {
  broken: ["Broken", (row) => row.verdict === "broken"],
  words: ["User's words lost", (row) => row.lost.grave_words],
  other: ["Other protected text lost", (row) => row.lost.grave],
  routine: ["Only routine losses", (row) => total(row.lost) && !row.lost.grave_words && !row.lost.grave],
  none: ["Nothing lost", (row) => !total(row.lost)],
};
const STATES = {
  held: "Legal hold",
  escalations: "Open escalation",
  violations: "Violation",
  erased: "Text erased",
};
const verdictOf = (verdict) => (verdict === "unchecked" ? "Not verified" : capital(verdict));

const when = (seconds) => seconds && [el("time", stamp(seconds).slice(0, 10)), el("div.why", stamp(seconds).slice(11))];
const lines = (texts) => texts.map((text) => el("div", el("bdi", visible(text))));
const statesOf = (row) => Object.keys(STATES).filter((state) => row[state]);

function nameCell(row) {
  const name = Object.assign(el("a", el("bdi", visible(row.id))), { href: address("window", row) });
  Object.assign(name, { row, ariaCurrent: row === now.row });
  return [name, row.place >= PAGE.full && el("span.why", " (row only)"), el("div.why", lines(row.tags))];
}

const countColumn = (heading, count, look = "span") => [
  heading,
  count,
  (row) => el(count(row) ? look : "span.muted", figure(count(row))),
];

/** Each column's heading, what it sorts by, and its cell. */
const COLUMNS = {
  id: ["Window", (row) => row.id, nameCell],
  opened: ["Opened", (row) => row.opened ?? 0, (row) => when(row.opened)],
  used: ["Last used", (row) => row.used ?? 0, (row) => when(row.used)],
  turns: countColumn("#Turns", (row) => row.turns),
  policy: [
    "Policy",
    (row) => row.policy ?? "",
    (row) => row.policy && [el("code", row.policy), el("div.why", counted(row.budget, "token"))],
  ],
  models: ["Models", (row) => row.models.join(), (row) => lines(row.models)],
  words: countColumn("#User's words lost", (row) => row.lost.grave_words ?? 0, "span.alarm"),
  other: countColumn("#Other text lost", (row) => row.lost.grave ?? 0, "b"),
  routine: countColumn("#Routine losses", (row) => (row.lost.routine ?? 0) + (row.lost.routine_words ?? 0)),
  state: [
    "State",
    (row) => statesOf(row).join(),
    (row) => statesOf(row).map((state) => el("div.badge", STATES[state])),
  ],
  verdict: [
    "Verdict",
    (row) => row.verdict,
    (row) => el(row.verdict === "broken" ? "span.alarm" : "span", verdictOf(row.verdict)),
  ],
};
const headingOf = (column) => COLUMNS[column][0].replace("#", "");

/** The filters that are set, by name. */
const filters = () => Object.fromEntries([...new FormData($("#filters"))].filter(([, value]) => value));

function setFilters(values) {
  for (const field of $("#filters").elements) field.value = values[field.name] ?? "";
  drawFleet();
}

const midnight = (day) => Date.parse(day) / 1000;
const labelsOf = (row) => (row.labels ??= [row.id, ...row.tags, ...row.models, row.policy].join("\n"));

function matchingRows() {
  const { find = "", lost, verdict, state, policy, model, from, to, order = "" } = filters();
  // A policy's hash is listed by its first digits, and may be pasted whole.
  const terms = find
    .split(/\s+/)
    .filter(Boolean)
    .map((term) => patternOf(term.replace(/^([\da-f]{12})[\da-f]{52}$/, "$1")));
  const [start, end] = [midnight(from), midnight(to) + DAY];
  const rows = ROWS.filter(
    (row) =>
      (!lost || CONCERNS[lost][1](row)) &&
      (!verdict || row.verdict === verdict) &&
      (!state || row[state]) &&
      (!policy || row.policy === policy) &&
      (!model || row.models.includes(model)) &&
      (!from || row.used >= start) &&
      (!to || row.used < end) &&
      terms.every((term) => term.test(labelsOf(row))),
  );
  if (!order) return rows;
  const [key, sign] = [COLUMNS[order.replace("-", "")][1], order.startsWith("-") ? -1 : 1];
  const compare = order.endsWith("id")
    ? new Intl.Collator("en", { numeric: true }).compare
    : (a, b) => (a > b) - (a < b);
  const keyed = rows.map((row) => [key(row), row]).sort(([a], [b]) => sign * compare(a, b));
  return keyed.map(([, row]) => row);
}

/** Counts of rows by concern, in at most `most` equal stretches of time. */
function buckets(rows, most) {
  const first = rows.reduce((least, row) => Math.min(least, row.used), Infinity);
  const last = rows.reduce((latest, row) => Math.max(latest, row.used), first);
  const sizes = [HOUR, 6 * HOUR, DAY, 7 * DAY];
  const size =
    sizes.find((each) => (last - first) / each < most - 1) ?? DAY * Math.ceil((last - first) / DAY / (most - 2));
  const start = Math.floor(first / Math.min(size, DAY)) * Math.min(size, DAY);
  const found = Array.from({ length: Math.floor((last - start) / size) + 1 }, (_, at) => ({
    from: start + at * size,
    counts: {},
  }));
  const concerns = Object.keys(CONCERNS);
  for (const row of rows) {
    const { counts } = found[Math.floor((row.used - start) / size)];
    row.concern ??= concerns.find((concern) => CONCERNS[concern][1](row));
    counts[row.concern] = (counts[row.concern] ?? 0) + 1;
  }
  return { size, found };
}

function drawChart(rows = matchingRows()) {
  const [chart, dated] = [$("#chart"), rows.filter((row) => row.used)];
  chart.parentNode.hidden = !dated.length;
  if (!dated.length) return;
  const { left, right, top, height, bottom } = CHART;
  const width = Math.max(chart.clientWidth, 240);
  const { size, found } = buckets(dated, Math.floor(width / 12));
  const step = Math.min((width - left - right) / found.length, 120);
  const most = Math.max(...found.map(({ counts }) => total(counts)));
  const y = (count) => top + height * (1 - count / most);
  const day = (seconds) => stamp(seconds).slice(0, 10);
  const label = (seconds) => (size < DAY ? stamp(seconds) : day(seconds));
  const told = (counts) =>
    Object.keys(counts)
      .map((each) => `${CONCERNS[each][0]}: ${figure(counts[each])}`)
      .join("; ");
  const bar = ({ from, counts }, at) => {
    let below = 0;
    const parts = Object.keys(CONCERNS)
      .filter((concern) => counts[concern])
      .map((concern) => {
        const tall = Math.max(y(0) - y(counts[concern]), 2);
        below += tall;
        return shape("rect", {
          class: `bar-${concern}`,
          x: left + at * step + 1,
          y: y(0) - below,
          width: step - 2,
          height: tall,
        });
      });
    const onclick = () => filter({ from: day(from), to: day(from + size - 1) });
    return Object.assign(shape("g", {}, shape("title", {}, `From ${label(from)}. ${told(counts)}`), parts), {
      onclick,
    });
  };
  const room = size < DAY ? 120 : 84;
  const every = Math.ceil(room / step);
  const date = ({ from }, at) =>
    at % every === 0 &&
    left + at * step < width - room + 12 &&
    shape("text", { x: left + at * step, y: y(0) + 16 }, label(from));
  const level = (count) => [
    shape("path", { class: "grid", d: `M${left} ${y(count)}H${width - right}` }),
    shape("text", { x: left - 6, y: y(count) + 4, class: "end" }, figure(count)),
  ];
  const counts = {};
  for (const { concern } of dated) counts[concern] = (counts[concern] ?? 0) + 1;
  const unit = size < DAY ? counted(size / HOUR, "hour") : counted(size / DAY, "day");
  chart.setAttribute("viewBox", `0 0 ${width} ${top + height + bottom}`);
  chart.setAttribute("aria-label", `A bar chart of windows by last use. ${told(counts)}`);
  fill(chart, ticks(0, most, 4).map(level), found.map(bar), found.map(date));
  fill($("#fleet h3"), `Windows by last use, ${unit} to a bar`);
  const entry = (concern) => el("li", swatch(`bar-${concern}`), `${CONCERNS[concern][0]}: ${figure(counts[concern])}`);
  fill(
    $("#key"),
    Object.keys(CONCERNS)
      .filter((concern) => counts[concern])
      .map(entry),
  );
}

/** Changes some filters. */
function filter(changes) {
  setFilters({ ...filters(), ...changes });
  remember("fleet");
}

function sortingHead(heading) {
  const column = Object.keys(COLUMNS).find((each) => headingOf(each) === heading);
  const { order } = filters();
  const first = typeof COLUMNS[column][1](ROWS[0]) === "number" || column === "state" ? `-${column}` : column;
  const sort = () => {
    filter({ order: order !== first ? first : first === column ? `-${column}` : column });
    $("#rows [aria-sort] button").focus();
  };
  const ariaSort = { [column]: "ascending", [`-${column}`]: "descending" }[order] ?? null;
  return Object.assign(el("th", link(sort, heading)), { ariaSort });
}

function drawFleet() {
  if (ROWS.length < 2) return;
  const [rows, columns] = [matchingRows(), Object.values(COLUMNS)];
  const cells = (row) => columns.map(([, , cell]) => cell(row));
  const clear = () => {
    setFilters({});
    remember("fleet");
    $("#filters input").focus();
  };
  const why =
    !rows.length &&
    filters().find &&
    " This looks at ids, tags, models and policies. Search the text at the top of the page.";
  const changed = Object.keys(filters()).length > 0 && [" ", button("link.screen", clear, "Clear the filters")];
  fill($("#matching"), `${figure(rows.length)} of ${counted(ROWS.length, "window")}.`, why, changed);
  fill(
    $("#rows"),
    rows.length > 0 &&
      table(
        columns.map(([heading]) => heading),
        rows,
        20,
        cells,
        sortingHead,
      ),
  );
  drawChart(rows);
}

function offerFilters() {
  const { elements } = $("#filters");
  const offer = (name, pairs, any = "Any") =>
    fill(
      elements[name],
      [["", any], ...pairs].map(([value, words]) => new Option(words, value)),
    );
  const values = (of) => [...new Set(present(ROWS.map(of)))].sort();
  const losses = Object.entries(CONCERNS).filter(([concern]) => concern !== "broken");
  const both = (column) => [
    [column, `${headingOf(column)}, ascending`],
    [`-${column}`, `${headingOf(column)}, descending`],
  ];
  offer(
    "lost",
    losses.map(([concern, [words]]) => [concern, words]),
  );
  offer(
    "verdict",
    values((row) => row.verdict).map((verdict) => [verdict, verdictOf(verdict)]),
  );
  offer("state", Object.entries(STATES));
  offer(
    "policy",
    values((row) => row.policy).map((hash) => [hash, hash]),
  );
  offer(
    "model",
    values((row) => row.models).map((model) => [model, model]),
  );
  offer("order", Object.keys(COLUMNS).flatMap(both), "Gravest first");
}
