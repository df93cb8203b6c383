// Building elements. Text enters the page only as text nodes and attribute values, so none is ever read as markup.

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

// Nested lists are flattened, and null, false and "" are left out.
function present(children, kept = []) {
  for (const child of children) {
    if (Array.isArray(child)) present(child, kept);
    else if (child || child === 0) kept.push(child);
  }
  return kept;
}

// `tag` may have classes, as in "p.hint". A function among the attributes listens for the event of that name.
export function make(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length > 0) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== undefined) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

// From [label, content] pairs. Those without content are left out.
export function facts(pairs) {
  const shown = pairs.filter(([, content]) => present([content]).length > 0);
  return make("dl.facts", {}, shown.map(([label, content]) => [make("dt", {}, label), make("dd", {}, content)]));
}

export const tableRow = (cells, attributes = {}) => make("tr", attributes, cells.map((cell) => make("td", {}, cell)));

export function smallTable(titles, rows) {
  const head = make("thead", {}, make("tr", {}, titles.map((title) => make("th", { scope: "col" }, title))));
  return make("div.scrolls", {}, make("table", {}, head, make("tbody", {}, rows)));
}

// Details whose content is made when they are first opened.
export function folded(title, content) {
  const details = make("details", {}, make("summary", {}, title));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}

export function goTo(id) {
  byId(id).scrollIntoView();
  byId(id).focus({ preventScroll: true });
}

// A name in one line. If it is too long, its middle gives way, since names tend to differ at the end.
export function lineName(name, attributes = {}) {
  const characters = Array.from(name);
  const [start, end] = [characters.slice(0, -18), characters.slice(-18)].map((part) => make("span", {}, part.join("")));
  return make("span.name.line", attributes, start, end);
}
