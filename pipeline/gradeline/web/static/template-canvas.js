// One page of a template, on which fields are drawn, moved and stretched by mouse or touch.

import { canEdit } from "./api.js";
import { h, setChildren, svg } from "./dom.js";
import { setBounds } from "./template-draft.js";
import { Viewport } from "./zoom.js";

const MIN_SIDE_PX = 6;
const DRAG_THRESHOLD_PX = 3;  // on the screen

const clamp = (number, min, max) => Math.max(Math.min(number, max), min);

/** Return `bounds` moved by `step`, or with its size changed by `step` if `isResize` is set. */
export const offsetBounds = (bounds, step, isResize) =>
  bounds.map((number, index) => number + (index >= 2 === isResize ? step[index % 2] : 0));

/** Return `bounds` moved, and if need be reduced, to lie on a page of `size`. */
export function clampBounds([x, y, width, height], size) {
  const sides = [width, height].map((side, axis) => clamp(side, MIN_SIDE_PX, size[axis]));
  return [...[x, y].map((start, axis) => clamp(start, 0, size[axis] - sides[axis])), ...sides];
}

/** The SVG of a page of `size`. It reports to the `selectField`, `change` and `drawField` of `editor`. */
export class TemplateCanvas {
  #shapes = svg("g");
  #outline = svg("rect.drawn");

  constructor(editor, size) {
    Object.assign(this, { editor, size });
    this.image = svg("image", { width: size[0], height: size[1] });
    this.picture = svg("svg", { role: "img", "aria-label": "The page" }, this.image, this.#shapes, this.#outline);
    this.picture.addEventListener("pointerdown", (event) => this.#handlePress(event), { capture: true });
    this.viewport = new Viewport(this.picture, [0, 0, ...size]);
    this.element = h("figure.face", this.picture, this.viewport.controls());
  }

  /** Show the image at `url` under `items`: each a field with its cells, caption and CSS classes. */
  update(url, items) {
    if (this.image.getAttribute("href") !== url) this.image.setAttribute("href", url);
    this.picture.classList.toggle("drawing", Boolean(this.editor.tool));
    const shapes = items.map((item) => Object.assign(renderField(item), { field: item.field }));
    setChildren(this.#shapes, shapes.toSorted((a, b) => a.matches(".chosen") - b.matches(".chosen")));
  }

  /** Pan to `field`, unless it is in view. */
  reveal({ bounds }) {
    const [x, y, width, height] = this.viewport.box, [left, top, across, down] = bounds;
    const isVisible = left < x + width && x < left + across && top < y + height && y < top + down;
    if (!isVisible) this.viewport.show([left + (across - width) / 2, top + (down - height) / 2, width, height]);
  }

  #handlePress(event) {
    const { editor, size } = this, field = event.target.closest(".field")?.field;
    if (event.button || !(editor.tool || field)) return;
    if (editor.tool) {
      const getBounds = (from, to) => {
        const [left, right, top, bottom] = ["x", "y"].flatMap((name, axis) =>
          [from[name], to[name]].map((number) => clamp(Math.round(number), 0, size[axis])).sort((a, b) => a - b));
        return [left, top, right - left, bottom - top];
      };
      return this.#trackDrag(event, (from, to) => setRect(this.#outline, getBounds(from, to)), (from, to) => {
        setRect(this.#outline, [0, 0, 0, 0]);
        if (to && Math.min(...getBounds(from, to).slice(2)) >= MIN_SIDE_PX) editor.drawField(getBounds(from, to));
      });
    }
    const isResize = event.target.matches(".handle"), isCell = event.target.matches(".cell-handle");
    editor.selectField(field);
    if (!canEdit()) return;
    const start = structuredClone(field), cellSize = editor.draft.getCells(field)[0].slice(2);
    this.#trackDrag(event, (from, to) => editor.change(() => {
      const step = [Math.round(to.x - from.x), Math.round(to.y - from.y)];
      if (!isCell) setBounds(field, clampBounds(offsetBounds(start.bounds, step, isResize), size), start);
      else field.options.cell = cellSize.map((side, axis) => clamp(Math.round(side + step[axis]), MIN_SIDE_PX, field.bounds[axis + 2]));
    }, start));
  }

  /** Call `onMove(from, to)` during the drag that `press` starts, and `onEnd`; `to` is null if it is canceled. */
  #trackDrag(press, onMove, onEnd) {
    press.stopImmediatePropagation();  // the viewport would pan
    if (!press.isPrimary) return;
    const from = this.viewport.toContentPoint(press), controller = new AbortController();
    let hasMoved = false;
    const listen = (type, handle) => this.picture.addEventListener(type,
      (event) => event.pointerId === press.pointerId && handle(event), { signal: controller.signal });
    this.picture.setPointerCapture(press.pointerId);
    listen("pointermove", (event) => {
      hasMoved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) >= DRAG_THRESHOLD_PX;
      if (hasMoved) onMove(from, this.viewport.toContentPoint(event));
    });
    for (const type of ["pointerup", "pointercancel"]) {
      listen(type, (event) => {
        controller.abort();
        onEnd?.(from, type === "pointerup" ? this.viewport.toContentPoint(event) : null);
      });
    }
  }
}

function setRect(rect, bounds) {
  ["x", "y", "width", "height"].forEach((name, index) => rect.setAttribute(name, Math.max(bounds[index], 0)));
  return rect;
}

function renderField({ field, cells, caption, classes, hasEvenCells }) {
  const [x, y, width, height] = field.bounds, [left, top, across, down] = cells[0];
  const hasHandles = classes.includes("chosen") && canEdit();
  return svg(`g.field.${classes.join(".")}`, setRect(svg("rect"), field.bounds),
    cells.length > 1 && cells.map((cell) => setRect(svg("rect.cell"), cell)),
    svg("text", { x, y, dy: "-0.3em" }, caption),
    hasHandles && hasEvenCells && cells.length > 1 && svg("circle.cell-handle", { cx: left + across, cy: top + down }),
    hasHandles && svg("circle.handle", { cx: x + width, cy: y + height }));
}
