// Pan and zoom of an SVG by wheel, drag, pinch or buttons.

import { createButton, h } from "./dom.js";

const MAX_ZOOM = 80;
const ZOOM_STEP = 1.5;
const DRAG_THRESHOLD_PX = 4;

/** Controls the `viewBox` of `element` within `extent`, and calls `onShow` after each change. */
export class Viewport {
  constructor(element, extent, onShow) {
    this.onShow = onShow;
    this.element = element;
    this.extent = extent;
    this.show(extent);
    new ResizeObserver(() => this.show(this.box)).observe(element);
  }

  /** Content units per screen pixel. */
  get unit() {
    const { clientWidth: width, clientHeight: height } = this.element;
    return width && height ? Math.max(this.box[2] / width, this.box[3] / height) : 1;
  }

  show(box) {
    this.box = box;
    this.element.setAttribute("viewBox", box.join(" "));
    this.element.style.setProperty("--unit", this.unit);  // keeps the font size constant
    this.onShow?.();
  }

  /** Zoom to a box with a margin, showing at least `minSide` content units each way. */
  focus([x, y, width, height], minSide) {
    const [across, down] = [width, height].map((side) => Math.max(2 * side, minSide));
    this.show([x + (width - across) / 2, y + (height - down) / 2, across, down]);
  }

  toContentPoint({ clientX, clientY }) {
    const point = new DOMPoint(clientX, clientY);
    return point.matrixTransform(this.element.getScreenCTM().inverse());
  }

  zoom(factor, anchor = { x: this.box[0] + this.box[2] / 2, y: this.box[1] + this.box[3] / 2 }) {
    const [x, y, width, height] = this.box;
    const fraction = Math.max(width / this.extent[2], height / this.extent[3]) / factor;
    if (factor < 1 && fraction >= 1) this.show(this.extent);
    else if (factor < 1 || fraction > 1 / MAX_ZOOM) {
      const corner = [anchor.x - (anchor.x - x) / factor, anchor.y - (anchor.y - y) / factor];
      this.show([...corner, width / factor, height / factor]);
    }
  }

  /** Enable pan and zoom, and return the element with the zoom buttons. */
  controls() {
    const element = this.element, pointers = new Map();
    element.classList.add("zoomable");
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(ZOOM_STEP ** (-Math.sign(event.deltaY) / 2), this.toContentPoint(event));
    });
    element.addEventListener("pointerdown", (event) => pointers.set(event.pointerId, event));
    for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
      element.addEventListener(type, (event) => pointers.delete(event.pointerId));
    }
    element.addEventListener("pointermove", (event) => {
      const last = pointers.get(event.pointerId), isCaptured = element.hasPointerCapture(event.pointerId);
      if (!last || (!isCaptured && getDistance(event, last) < DRAG_THRESHOLD_PX)) return;
      element.setPointerCapture(event.pointerId);  // so that a drag ends in no click on a mark
      pointers.set(event.pointerId, event);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      if (other) return this.zoom(getDistance(event, other) / getDistance(last, other), this.toContentPoint(other));
      const from = this.toContentPoint(last), to = this.toContentPoint(event), [x, y, ...size] = this.box;
      this.show([x + from.x - to.x, y + from.y - to.y, ...size]);
    });
    return h("div.zoom-controls",
      createButton("+", () => this.zoom(ZOOM_STEP), { "aria-label": "Zoom in" }),
      createButton("−", () => this.zoom(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
      createButton("Fit", () => this.show(this.extent)));
  }
}

const getDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
