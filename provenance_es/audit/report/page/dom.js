// Building blocks. A string only ever becomes a text node, and the page's policy forbids parsing one as markup.

const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const PAGE = JSON.parse($("#page").textContent);
const WORDS = PAGE.words;
const NUMBERS = new Intl.NumberFormat("en");
// Controls, direction overrides and tag characters: a model reads them, and a person would not see them.
const HIDDEN =
  /([\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\u{e0000}-\u{e007f}\p{Cs}])/u;

const MOST_AT_ONCE = 2000;

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  return element;
}

/** An element, named as "tag.class.class". */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  return fill(element, children);
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS($("#picture").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

function button(name, onclick, ...children) {
  return Object.assign(el(`button.${name}`, children), { type: "button", onclick });
}

const link = (onclick, ...children) => button("link", onclick, children);
const figure = (number) => NUMBERS.format(number);
const counted = (number, noun, plural = `${noun}s`) => `${figure(number)} ${number === 1 ? noun : plural}`;
const joined = (parts, between) => present(parts).flatMap((part, place) => (place ? [between, part] : [part]));
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const stamp = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

/** A link to a part of the page, in the chosen window and turn. */
function anchor(part, ...children) {
  const element = Object.assign(el("a", children), { href: address(part) });
  element.dataset.to = part;
  return element;
}

const focusOn = (element) => Object.assign(element, { tabIndex: -1 }).focus({ preventScroll: true });

/** Text from the record, with what is invisible spelled out. */
function visible(text) {
  const code = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(HIDDEN).map((part, place) => (place % 2 ? el("span.code-point", code(part)) : part));
}

const named = (text) => el("bdi.name", visible(text));

/** The start of a text, never ending in half a character. */
const opening = (text, length) => text.slice(0, length).replace(/[\ud800-\udbff]$/, "");

/** A disclosure whose content is drawn when it is first opened. */
function folded(name, summary, content) {
  const details = el(`details.${name}`, el("summary", summary));
  details.unfold = () => {
    if (details.children.length === 1) details.append(el("div.inside", content()));
    details.open = true;
  };
  details.ontoggle = () => details.open && details.unfold();
  return details;
}

/**
 * Draws some items into a list, and the rest on request, so that a long history opens as fast as a short one.
 * It starts with the first items, or `backwards` with the last.
 */
function paged(list, items, size, draw, { around = list, backwards = false } = {}) {
  let shown = 0;
  const rest = el("p.rest");
  const show = (count, focus) => {
    const start = backwards ? Math.max(0, items.length - shown - count) : shown;
    const end = backwards ? items.length - shown : shown + count;
    const drawn = items.slice(start, end).map((item, place) => draw(item, start + place));
    const before = backwards ? list.firstChild : null;
    for (const element of drawn) list.insertBefore(element, before);
    shown += drawn.length;
    const left = items.length - shown;
    Object.assign(rest, { hidden: !left, left });
    const step = left > MOST_AT_ONCE ? Math.max(size, 200) : size;
    fill(
      rest,
      `${figure(left)} ${backwards ? "earlier" : "more"} not shown. `,
      left > step && link(() => show(step, true), `Show ${step} more`),
      left > 0 && left <= MOST_AT_ONCE && link(() => show(left, true), "Show all"),
    );
    if (focus) focusOn(drawn[0]);
  };
  show(size, false);
  return backwards ? [rest, around] : [around, rest];
}

/** A heading that starts with # is of numbers. On a narrow screen each row is a card, with headings beside cells. */
function table(headings, rows, size, cells, head = (heading) => el("th", heading)) {
  const names = headings.map((heading) => heading.replace("#", ""));
  const aligned = (cell, place) => {
    cell.classList.toggle("number", names[place] !== headings[place]);
    cell.dataset.heading = names[place];
    return cell;
  };
  const row = (item, at) =>
    el(
      "tr",
      cells(item, at)
        .map((cell) => el("td", el("div", cell)))
        .map(aligned),
    );
  const body = el("tbody");
  const whole = el("table", el("thead", el("tr", names.map((name) => head(name)).map(aligned))), body);
  return paged(body, rows, size, row, { around: Object.assign(el("div.scrolls", whole), { tabIndex: 0 }) });
}

const terms = (pairs) =>
  el(
    "dl",
    pairs.filter(Boolean).map(([term, value]) => [el("dt", term), el("dd", value)]),
  );
