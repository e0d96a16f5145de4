// The picture of a window's life: the token curve, and each segment's status at each turn.

// Later ones are painted over earlier ones, so that what is rare still shows where rows are thinner than a pixel.
const LAYERS = "pruned withdrawn erased summarised shortened kept excerpted part recalled pinned".split(" ");
const PLOT = { left: 84, right: 12, top: 22, curve: 96, between: 42, rows: 580, bottom: 38, paper: 860 };
const RARE = new Set(["part", "recalled", "pinned"]);
const ZOOM = 60;
let plot = null;

/** Round numbers from `first` to `last`, about `count` of them. */
function ticks(first, last, count) {
  const rough = Math.max(1, (last - first) / count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const found = [];
  for (let at = Math.ceil(first / step) * step; at <= last; at += step) found.push(at);
  return found;
}

/** A segment's statuses between two turns, as [status, from, to). */
function stretches(life, first, end) {
  const all = life.map((step, at) => [
    step.status,
    Math.max(step.turn, first),
    Math.min(life[at + 1]?.turn ?? end, end),
  ]);
  return all.filter(([, from, to]) => from < to);
}

/** The segments that were in the view at some time between two turns, or that changed then. */
function rowsBetween(first, end) {
  const { messages, segments } = now.record;
  const rows = [];
  for (const numbers of segments.values()) {
    const { life } =
      messages[numbers.find((number) => messages[number].life.at(-1)?.status !== "erased") ?? numbers[0]];
    const runs = stretches(life, first, end);
    const seen = runs.some(([status]) => WHOLE.has(status) || ["excerpted", "shortened", "part"].includes(status));
    if (seen || life.some((step) => step.turn >= first && step.turn < end)) rows.push({ numbers, runs });
  }
  return rows;
}

function drawCurve({ first, end, x }) {
  const { record } = now;
  const turns = Array.from({ length: end - first }, (_, at) => first + at);
  const most = turns.reduce((top, turn) => Math.max(top, record.turns[turn].tokens, record.budget(turn)), 1);
  const y = (tokens) => (PLOT.top + PLOT.curve * (1 - tokens / most)).toFixed(1);
  const steps = (value) => `M${x(first)} ${y(value(first))}` + turns.map((t) => `V${y(value(t))}H${x(t + 1)}`).join("");
  const line = steps((turn) => record.turns[turn].tokens);
  const label = (tokens) => shape("text", { x: PLOT.left - 8, y: +y(tokens) + 4, class: "end" }, figure(tokens));
  const marks = (kinds, path) => {
    const acts = record.ofKind(...kinds).filter((act) => act.turn >= first && act.turn < end);
    return [...new Set(acts.map((act) => Math.round(x(act.turn + 0.5))))].map(path).join("");
  };
  const under = PLOT.top + PLOT.curve + 9;
  const narrow = x(first + 1) - x(first) < 4;
  const prune = (at) => (narrow ? `M${at} ${under}h1v7h-1z` : `M${at} ${under}l4 7h-8z`);
  const alert = (at) => (narrow ? `M${at} ${under + 11}h1v9h-1z` : `M${at} ${under + 11}l4.5 4.5l-4.5 4.5l-4.5 -4.5z`);
  const caption = (words, y) => shape("text", { x: PLOT.left - 8, y, class: "end small" }, words);
  return [
    shape("path", { class: "area", d: `${line}V${y(0)}H${x(first)}z` }),
    shape("path", { class: narrow ? "curve fine" : "curve", d: line }),
    shape("path", { class: "budget", d: steps((turn) => record.budget(turn)) }),
    shape("path", { class: "prune-marks", d: marks(["prune"], prune) }),
    shape("path", { class: "alert-marks", d: marks(ALERTS, alert) }),
    shape(
      "text",
      { x: x(first) + 2, y: y(record.budget(first)) - 6 },
      `Budget: ${figure(record.budget(first))} tokens`,
    ),
    label(0),
    label(most),
    shape("text", { x: PLOT.left - 8, y: PLOT.top + PLOT.curve / 2 + 4, class: "end axis" }, "Tokens"),
    caption("prunes", under + 9),
    caption(record.observing ? "violations" : "escalations", under + 21),
  ];
}

function drawRows({ rows, x, top, height }) {
  const paths = Object.fromEntries(LAYERS.map((status) => [status, []]));
  const thick = height >= 3.5 ? height - Math.min(1.5, height / 4) : height;
  rows.forEach(({ runs }, row) => {
    for (const [status, from, to] of runs) {
      const least = RARE.has(status) ? 2.5 : 1;
      const [width, size] = [Math.max(x(to) - x(from), least).toFixed(1), Math.max(thick, least).toFixed(2)];
      paths[status].push(`M${x(from)} ${(top + row * height).toFixed(2)}h${width}v${size}h-${width}z`);
    }
  });
  const every = Math.ceil((height >= 11 ? 11 : 26) / height);
  const label = ({ numbers }, row) => {
    const { role, life } = now.record.messages[numbers.at(-1)];
    const kind = life.at(-1)?.status === "erased" ? "erased" : role;
    const words = every === 1 ? `${kind} ${span(numbers[0], numbers.at(-1))}` : `no. ${numbers[0]}`;
    return shape("text", { x: PLOT.left - 8, y: top + (row + 0.5) * height + 3, class: "end small" }, words);
  };
  const layer = (status) => shape("path", { class: height < 3 ? `${status} flat` : status, d: paths[status].join("") });
  return [LAYERS.map(layer), rows.map((row, at) => at % every === 0 && label(row, at))];
}

function drawPicture(room = $("#picture").clientWidth) {
  const { record, turn } = now;
  if (!record) return;
  const count = record.turns.length;
  $("#life").hidden = !count;
  $("#zoom-label").hidden = count <= ZOOM;
  if (!count) return;
  const zoomed = $("#zoom").checked && count > ZOOM;
  const first = zoomed ? Math.max(0, Math.min(turn - ZOOM / 2, count - ZOOM)) : 0;
  const end = zoomed ? first + ZOOM : count;
  const width = Math.max(room, 240);
  const step = (width - PLOT.left - PLOT.right) / (end - first);
  const x = (at) => +(PLOT.left + (at - first) * step).toFixed(1);
  const rows = rowsBetween(first, end);
  const height = Math.min(16, PLOT.rows / Math.max(rows.length, 1));
  const top = PLOT.top + PLOT.curve + PLOT.between;
  const bottom = top + rows.length * height;
  const cursor = shape("rect", { class: "cursor", y: PLOT.top - 2, height: bottom - PLOT.top + 4, rx: 2 });
  const flag = shape("text", { class: "middle flag", y: bottom + 32 });
  plot = { first, end, width, step, x, rows, height, top, cursor, flag };
  const scale = ticks(first, end - 1, width / 80);
  const axis = scale.map((at) => shape("text", { x: x(at + 0.5), y: bottom + 16, class: "middle" }, at));
  axis.push(shape("text", { x: PLOT.left - 20, y: bottom + 16, class: "end axis" }, "Turn"));
  $("#picture").setAttribute("viewBox", `0 0 ${width} ${bottom + PLOT.bottom}`);
  $("#picture").setAttribute("aria-valuemax", count - 1);
  fill($("#picture"), drawCurve(plot), drawRows(plot), axis, cursor, flag);
  const used = new Set(rows.flatMap(({ runs }) => runs.map(([status]) => status)));
  const statuses = Object.keys(STATUSES).filter((status) => used.has(status));
  fill(
    $("#legend"),
    statuses.map((status) => el("li", badge(status))),
  );
  moveCursor();
  point(null);
}

function moveCursor() {
  const { turn } = now;
  if (turn < plot.first || turn >= plot.end) return drawPicture();
  const width = Math.max(plot.step, 4);
  const middle = plot.x(turn + 0.5);
  plot.cursor.setAttribute("x", middle - width / 2);
  plot.cursor.setAttribute("width", width);
  plot.flag.setAttribute("x", Math.min(middle, plot.width - 36));
  plot.flag.textContent = `Turn ${turn}`;
  $("#picture").setAttribute("aria-valuenow", turn);
  $("#read").textContent = `Read turn ${turn} \u2193`;
}

/** The turn and the row under the pointer. */
function under(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform($("#picture").getScreenCTM().inverse());
  const turn = Math.max(plot.first, Math.min(plot.first + Math.floor((x - PLOT.left) / plot.step), plot.end - 1));
  return { turn, row: plot.rows[Math.floor((y - plot.top) / plot.height)] };
}

function point(event) {
  if (!event) return fill($("#pointed"), "Click a turn to choose it, or use the arrow keys.");
  const { turn, row } = under(event);
  const run = row?.runs.find(([, from, to]) => from <= turn && turn < to);
  const [first, last] = [row?.numbers[0], row?.numbers.at(-1)];
  fill(
    $("#pointed"),
    el("b", `Turn ${turn}`),
    `, ${counted(now.record.turns[turn].tokens, "token")}. `,
    run && [badge(run[0]), ` ${messageSpan(first, last)}: `, keyPreview(first)],
  );
}
