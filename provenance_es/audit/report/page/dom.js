// Building blocks. A string only ever becomes a text node, and the page's policy forbids parsing one as markup.

const $ = (selector) => document.querySelector(selector);
const WORDS = JSON.parse($("#words").textContent);
const NUMBERS = new Intl.NumberFormat("en");
// Controls, direction overrides and tag characters: a model reads them, and a person would not see them.
const HIDDEN =
  /([\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\u{e0000}-\u{e007f}\p{Cs}])/u;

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

/** Draws the first items into a list, and the rest on request, so that a long history opens as fast as a short one. */
function paged(list, items, size, draw, around = list) {
  let shown = 0;
  const rest = el("p.rest");
  const show = (count, focus) => {
    const drawn = items.slice(shown, shown + count).map((item, place) => draw(item, shown + place));
    for (const element of drawn) list.append(element);
    shown += drawn.length;
    const left = items.length - shown;
    Object.assign(rest, { hidden: !left, left });
    fill(
      rest,
      `${figure(left)} more not shown. `,
      left > size && link(() => show(size, true), `Show ${size} more`),
      link(() => show(left, true), "Show all"),
    );
    if (focus) Object.assign(drawn[0], { tabIndex: -1 }).focus({ preventScroll: true });
  };
  show(size, false);
  return [around, rest];
}

function table(headings, rows, size, cells) {
  const body = el("tbody");
  const column = (tag, place, content) => el(headings[place].startsWith("#") ? `${tag}.number` : tag, content);
  const head = el(
    "thead",
    el(
      "tr",
      headings.map((heading, place) => column("th", place, heading.replace("#", ""))),
    ),
  );
  const row = (item, at) =>
    el(
      "tr",
      cells(item, at).map((cell, place) => column("td", place, cell)),
    );
  return paged(body, rows, size, row, el("div.scrolls", el("table", head, body)));
}

const terms = (pairs) =>
  el(
    "dl",
    pairs.filter(Boolean).map(([term, value]) => [el("dt", term), el("dd", value)]),
  );
