// A box on a face, which a mouse, a finger or the arrow keys draw, move and resize.

import { svg } from "./dom.js";

const MIN_SIDE_MM = 0.5;
const MIN_DRAG_PX = 4;
const CORNERS = [[0, 0], [1, 0], [0, 1], [1, 1]];
const KEY_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Edits a box on the `FaceView` `face`. Without an initial box, a drag draws one. */
export class BoxEditor {
  #box;  // in the face's display coordinates

  /** `onChange(box)` gets each new box. Boxes are those of the API: `[x, y, width, height]` in mm. */
  constructor(face, box, onChange) {
    Object.assign(this, { face, onChange });
    const [, , width, height] = face.viewport.extent;
    this.surface = svg("rect.drawing-surface", { width, height });
    this.body = svg("rect.box-body");
    this.handles = CORNERS.map(() => svg("circle.box-handle"));
    this.element = svg("g.box-editor", this.surface, this.body, this.handles);
    this.#addDragHandler(this.surface, (start) => (point) => this.#spanPoints(start, point));
    this.#addDragHandler(this.body, (start) => {
      const [x, y] = this.#box;
      return (point) => this.#moveTo(x + point[0] - start[0], y + point[1] - start[1]);
    });
    this.handles.forEach((handle, index) => this.#addDragHandler(handle, (start) => {
      const corner = this.#getCorner(index), opposite = this.#getCorner(CORNERS.length - 1 - index);
      return (point) => this.#spanPoints(opposite, corner.map((value, axis) => value + point[axis] - start[axis]));
    }));
    face.viewport.element.append(this.element);
    this.#show(box && face.toDisplayBox(box));
  }

  /** Move the box by 1 mm for an arrow key, or resize it with Shift. Return whether `event` was one. */
  handleKey({ key, shiftKey }) {
    if (!(this.#box && KEY_STEPS[key])) return false;
    const [x, y, width, height] = this.#box, [right, down] = KEY_STEPS[key];
    if (!shiftKey) this.#moveTo(x + right, y + down);
    else this.#spanPoints([x, y], [x + Math.max(width + right, 0), y + Math.max(height + down, 0)]);
    return true;
  }

  /** Remove the box, so that the next drag draws another. */
  clear() {
    this.#show(null);
  }

  /** `startDrag(point)` returns the function that gets the later points of a drag on `target`. */
  #addDragHandler(target, startDrag) {
    const toPoint = (event) => (({ x, y }) => [x, y])(this.face.viewport.toContentPoint(event));
    target.addEventListener("pointerdown", (down) => {
      if (down.button || !down.isPrimary) return;
      down.stopPropagation();  // so that the viewport does not pan
      const onDrag = startDrag(toPoint(down)), drag = new AbortController(), { signal } = drag;
      let hasMoved = false;
      target.setPointerCapture(down.pointerId);
      target.addEventListener("pointermove", (event) => {
        if (event.pointerId !== down.pointerId) return;
        hasMoved ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) >= MIN_DRAG_PX;
        if (hasMoved) onDrag(toPoint(event));
      }, { signal });
      target.addEventListener("lostpointercapture", () => drag.abort(), { signal });
    });
  }

  #getCorner(index) {
    const [x, y, width, height] = this.#box;
    return [x + CORNERS[index][0] * width, y + CORNERS[index][1] * height];
  }

  #moveTo(x, y) {
    const [, , width, height] = this.#box, [, , maxX, maxY] = this.face.viewport.extent;
    this.#update([clamp(x, 0, maxX - width), clamp(y, 0, maxY - height), width, height]);
  }

  #spanPoints(first, second) {
    const [[x, width], [y, height]] = this.face.viewport.extent.slice(2).map((limit, axis) => {
      const low = clamp(Math.min(first[axis], second[axis]), 0, limit - MIN_SIDE_MM);
      return [low, clamp(Math.max(first[axis], second[axis]), low + MIN_SIDE_MM, limit) - low];
    });
    this.#update([x, y, width, height]);
  }

  #update(box) {
    this.#show(box);
    this.onChange(this.face.fromDisplayBox(box).map((value) => Math.max(value, 0)));
  }

  #show(box) {
    this.#box = box;
    this.element.classList.toggle("has-box", Boolean(box));
    if (!box) return;
    ["x", "y", "width", "height"].forEach((name, index) => this.body.setAttribute(name, box[index]));
    this.handles.forEach((handle, index) => {
      const [x, y] = this.#getCorner(index);
      handle.setAttribute("cx", x);
      handle.setAttribute("cy", y);
      // Handles lie outside the corners, so that a small box can still be seen and moved.
      handle.style.setProperty("--right", 2 * CORNERS[index][0] - 1);
      handle.style.setProperty("--down", 2 * CORNERS[index][1] - 1);
    });
  }
}
