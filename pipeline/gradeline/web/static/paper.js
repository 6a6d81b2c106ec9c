// The scanned pages of a form, with its fields marked on them.

import { createButton, createPlaceholder, h, setChildren, svg } from "./dom.js";
import { Viewport } from "./zoom.js";

const FOCUS_FRACTION = 0.3;  // of the page's long side: the least that a close-up shows
const FIELD_MARGIN_FRACTION = 0.004;

/** Return whether any scan of the form `piece` can be shown. */
export const hasScans = (piece) => Boolean(piece.paper?.scans.some((scan) => scan.picture));

/** Create the control for the value of `field`, which has several lines if the field can. */
export function createFieldInput(piece, field, attributes = {}) {
  const isMultiline = piece.paper?.fields[field.name]?.is_multiline || field.value.includes("\n");
  const title = isMultiline && "Shift+Enter starts a new line";
  const input = h(isMultiline ? "textarea" : "input", { "aria-label": field.name, autocomplete: "off", title, ...attributes });
  return Object.assign(input, { value: field.value });
}

/** Shows one of a form's scans at a time, with a button for each. */
export class PaperView {
  #figure = h("figure.face");
  #caption = h("figcaption");
  #shapes = new Map();  // by field name
  #scan;
  #viewport;

  /** `onPick(name)` is called for a click on a field. */
  constructor(piece, onPick) {
    Object.assign(this, { piece, onPick, paper: piece.paper });
    const { scans } = piece.paper;
    this.tabs = new Map(scans.map((scan) =>
      [scan, createButton(describeScan(scan, piece), () => this.#showScan(scan))]));
    this.element = h("div.paper-view", h("div.actions", [...this.tabs.values()]), this.#figure);
    this.#showScan(scans[0]);
  }

  /** Mark each field with its status in `piece`, a newer state of the same form. */
  update(piece) {
    this.piece = piece;
    for (const { name, status } of piece.fields) this.#shapes.get(name)?.classList.toggle("review", status === "review");
  }

  /** Show the field `name` in close-up or, if its page is missing, a failed scan that may be it. */
  showField(name) {
    const { scans, fields } = this.paper, position = fields[name];
    const scan = scans.find(({ template_page }) => template_page && template_page === position?.page)
      ?? (this.#scan.template_page ? scans.find(({ template_page }) => !template_page) : this.#scan);
    if (scan && scan !== this.#scan) this.#showScan(scan);
    setChildren(this.#caption, position?.options.length > 0 && `${name}: ${position.options.join(", ")}`);
    this.#shapes.forEach((shape, shapeName) => shape.classList.toggle("chosen", shapeName === name));
    if (this.#shapes.has(name)) this.#viewport.focus(position.bounds, FOCUS_FRACTION * Math.max(...scan.size_px));
    else if (this.#shapes.size) this.#viewport.show(this.#viewport.extent);
    return this;
  }

  async #showScan(scan, quarterTurns = 0) {
    this.#scan = scan;
    this.#shapes.clear();
    this.tabs.forEach((tab, tabScan) => (tab.ariaPressed = String(tabScan === scan)));
    if (!scan.picture) return setChildren(this.#figure, createPlaceholder("The scan is gone, or has changed", scan.source));
    const image = Object.assign(new Image(), { src: scan.picture });
    const isDecoded = image.decode().then(() => true, () => false);
    if (scan.size_px) this.#drawScan(scan, scan.size_px, 0);
    else setChildren(this.#figure);
    const isReadable = await isDecoded;
    if (this.#scan !== scan) return;
    if (!isReadable) setChildren(this.#figure, createPlaceholder("The scan cannot be read", scan.source));
    else if (!scan.size_px) this.#drawScan(scan, [image.naturalWidth, image.naturalHeight], quarterTurns);
  }

  #drawScan(scan, [width, height], quarterTurns) {
    const margin = FIELD_MARGIN_FRACTION * Math.max(width, height);
    for (const [name, { page, bounds: [x, y, across, down] }] of Object.entries(this.paper.fields)) {
      if (!scan.size_px || page !== scan.template_page) continue;
      this.#shapes.set(name, svg("rect.located", {
        x: x - margin, y: y - margin, width: across + 2 * margin, height: down + 2 * margin,
        onclick: () => this.onPick?.(name),
      }, svg("title", name)));
    }
    const transform = `rotate(${90 * quarterTurns} ${width / 2} ${height / 2})`;
    const picture = svg("svg", { role: "img", "aria-label": `The scan ${scan.source}` },
      svg("image", { href: scan.picture, width, height, transform }), [...this.#shapes.values()]);
    const offset = (width - height) / 2;
    this.#viewport = new Viewport(picture, quarterTurns % 2 ? [offset, -offset, height, width] : [0, 0, width, height]);
    const controls = this.#viewport.controls();
    if (!scan.size_px) controls.prepend(createButton("Rotate", () => this.#showScan(scan, (quarterTurns + 1) % 4)));
    setChildren(this.#figure, picture, controls, this.#caption);
    this.update(this.piece);
  }
}

function describeScan({ number, source, page, template_page }, piece) {
  const title = template_page ? `Page ${template_page}` : number === piece.number ? "Scan" : "Failed scan nearby";
  return [h("b", title), h("span.dim", source.split("/").at(-1), page && ` #${page}`)];
}
