// DOM helpers. They never parse markup, so data cannot inject HTML.

function applyAttributes(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

/** Replace the children of `element`. Arrays are flattened; `false` and `null` are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((c) => c != null && c !== false));
  return element;
}

/** Create an HTML element: `h("p.note", {title}, ...children)`. The attributes are optional. */
export function h(selector, ...rest) {
  return buildElement((tag) => document.createElement(tag), selector, rest);
}

/** Create an SVG element, with the arguments of `h`. */
export function svg(selector, ...rest) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  return buildElement(create, selector, rest);
}

function buildElement(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes.filter(Boolean));
  return applyAttributes(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

/** Create a button that does not submit its form. */
export const createButton = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

/** Wrap `control` in a label that shows `text`. */
export const createLabel = (text, control) => h("label", h("span", text), control);

/** Create a select from `[value, text]` pairs, with the value `selected` active. */
export const createSelect = (attributes, options, selected) =>
  h("select", attributes, options.map(([value, text]) =>
    h("option", { value, selected: value === selected }, text)));

/** Create a section with the heading `title`. */
export const createPanel = (title, ...content) => h("section.panel", h("h2", title), content);

/** Create an empty-state message; `text` is optional. */
export const createPlaceholder = (title, text) => h("div.blank", h("strong", title), text && h("p", text));

/** Create a table row with one cell for each of `cells`. */
export const createRow = (cells, attributes = {}) => h("tr", attributes, cells.map((c) => h("td", c)));

/** Create a scrollable table. Each of `rows` is a row element or an array of cells. */
export function createTable(header, rows) {
  const createTitledRow = (cells) => h("tr", cells.map((cell, index) => h("td", { "data-title": header[index] }, cell)));
  return h("div.scrolls", h("table", h("thead", h("tr", header.map((name) => h("th", name)))),
    h("tbody", rows.map((cells) => (Array.isArray(cells) ? createTitledRow(cells) : cells)))));
}

let toastTimer;

/** Show `text` briefly, and for longer if `isError` is set. */
export function showToast(text, isError = false) {
  const element = setChildren(document.querySelector("#toast"), `${isError ? "✕" : "✓"} ${text}`);
  element.className = isError ? "shown fault" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.className = ""), isError ? 8000 : 2500);
}

/** Call `handle(key, event)` for keys that no focused control needs, until `signal` aborts. */
export function addKeyHandler(signal, handle) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (event.target.matches("input, textarea, select")) return;
    if (event.key === "Enter" && event.target.matches("button, a")) return;
    if (handle(event.key, event)) event.preventDefault();
  }, { signal });
}
