// Questions to one window's data. Nothing here draws.

const WHOLE = new Set(["kept", "pinned", "recalled"]);
const ALERTS = ["escalation", "violation", "refusal"];
const STRIDE = 64;

const ROWS = PAGE.rows.map((row, place) => ({ models: [], tags: [], lost: {}, turns: 0, losses: [], ...row, place }));

/** The whole of a row's window, or null if the page holds only the row. */
const recordOf = (row) => (row.place < PAGE.full ? (row.record ??= new WindowRecord(row.place)) : null);

const lossOf = ([kind, way, turn, at, message, own, asked]) => ({ kind, way, turn, at, message, own, asked });

class WindowRecord {
  constructor(place) {
    Object.assign(this, JSON.parse($(`#window-${place}`).textContent));
    this.losses = this.losses.map(lossOf);
    this.views = new Map([[-1, []]]);
    for (const message of this.messages) {
      message.life = message.life.map(([turn, status, act, reason]) => ({ turn, status, act: this.acts[act], reason }));
    }
    // A pruner that is only observed may split a segment, so there each message stands alone.
    this.segments = new Map();
    this.messages.forEach((message, number) => {
      if (this.observing) message.segment = number;
      this.segments.set(message.segment, [...(this.segments.get(message.segment) ?? []), number]);
    });
  }

  ofKind(...kinds) {
    return this.acts.filter((act) => kinds.includes(act.kind));
  }

  budget(turn) {
    return this.policies[this.turns[turn].policy].settings.budget;
  }

  /** The slots of a turn. Each turn lists its changes, so some views are kept to start from. */
  view(turn) {
    let at = turn;
    while (!this.views.has(at)) at--;
    let view = this.views.get(at);
    while (at++ < turn) {
      const changes = this.turns[at].view;
      view = changes.flatMap((change) => (Array.isArray(change) ? view.slice(...change) : this.slots[change]));
      if (at % STRIDE === 0) this.views.set(at, view);
    }
    return view;
  }

  /** A message's status at a turn, or undefined before it arrived. */
  step(number, turn) {
    return this.messages[number].life.findLast((step) => step.turn <= turn);
  }

  /** Whether a message that a view lacks was counted as lost when it left. A copy may have come and gone since. */
  isLost(number, turn) {
    const left = this.step(number, turn).act?.turn ?? turn;
    const whole = this.messages[number].life.findLast((step) => step.turn < left && WHOLE.has(step.status))?.turn ?? -1;
    return this.losses.some((loss) => loss.message === number && whole < loss.turn && loss.turn <= turn);
  }

  /** The messages whose text a slot draws on directly. */
  numbersIn({ kind, span: [first, last] }) {
    const direct = ["whole", "repaired", "excerpt", "opening", "copy", "renamed"].includes(kind);
    return direct ? (this.segments.get(this.messages[first]?.segment) ?? []).filter((n) => n <= last) : [];
  }

  /** Whether a slot or a frame held, at a turn, text that has been erased since. */
  erasedSince(part, turn) {
    const erasedLater = (n) => this.messages[n].life.some((step) => step.status === "erased" && step.turn > turn);
    return this.acts[part.erasure]?.turn > turn || (!!part.span && this.numbersIn(part).some(erasedLater));
  }

  /** The segments that were not whole in a turn's view, grouped by the act that saw to it, the latest first. */
  missing(turn) {
    const groups = new Map();
    for (const [key, numbers] of this.segments) {
      let entry;
      for (const number of numbers) {
        const step = this.step(number, turn);
        if (!step || WHOLE.has(step.status)) entry = undefined;
        else if (entry?.step.status === step.status && entry.step.act === step.act) entry.numbers.push(number);
        else {
          if (!groups.has(step.act)) groups.set(step.act, []);
          groups.get(step.act).push((entry = { key, step, numbers: [number] }));
        }
      }
    }
    return [...groups].sort(([a], [b]) => (b?.index ?? -1) - (a?.index ?? -1));
  }

  json(text) {
    const { json, blocks } = this.texts[text];
    return json.map((part) => (typeof part === "number" ? JSON.stringify(blocks[part].text) : part)).join("");
  }

  /** A turn's request as JSON, or null if some of its text is not here. */
  request(turn) {
    const { frame, sent } = this.turns[turn];
    const { system, tools, fields } = this.frames[frame];
    const plain = this.view(turn).flatMap((slot) => slot.items.map(([text]) => text));
    if (system !== null && !this.format.system) plain.unshift(system);
    const needed = [...plain, system, this.texts[tools]?.absent === "erased" ? null : tools];
    if (needed.some((text) => this.texts[text]?.absent)) return null;
    const messages = sent?.flatMap((each) => (Array.isArray(each) ? plain.slice(...each) : each)) ?? plain;
    const value = (each) => (typeof each === "number" ? this.json(each) : `{${entries(each).join(", ")}}`);
    const entries = (object) => Object.entries(object).map(([key, each]) => `"${key}": ${value(each)}`);
    const lines = entries(fields);
    lines.push(`"${this.format.messages}": [\n${messages.map((text) => this.json(text)).join(",\n")}\n]`);
    return `{\n${lines.join(",\n")}\n}`;
  }

  /** All that a text says, its thinking last. */
  plain(text) {
    const found = this.texts[text];
    const thinks = (block) => block.kind === "thinking";
    const said = (block) => (block.kind === "media" ? "[attachment]" : `${block.name ?? ""} ${block.text}`.trim());
    return (found.plain ??= [...(found.blocks ?? [])]
      .sort((a, b) => thinks(a) - thinks(b))
      .map(said)
      .filter(Boolean)
      .join("\n"));
  }
}
