// One face of a piece with its regions marked: on its image, or else as a drawing.

import { h, svg } from "./dom.js";
import { formatClassName, formatPercent } from "./format.js";
import { renderPlanShapes } from "./plan.js";
import { Viewport } from "./zoom.js";

const MAX_LABELS = 12;
const MARGIN_FRACTION = 0.004;
const MIN_FOCUS_MM = 70;

/** The SVG of one face, in millimeters, with a mark for each region. */
export class FaceView {
  /** `labels` names the main regions, `zooms` adds controls, and `onPick` gets a clicked region. */
  constructor(face, { labels = true, zooms = false, onPick } = {}) {
    const [width, height] = face.extent_mm;
    // Screens are wide, so a long piece is rotated by 90 degrees.
    this.toDisplayBox = height > width ? ([x, y, w, t]) => [y, width - x - w, t, w] : (box) => box;
    this.fromDisplayBox = height > width ? ([x, y, w, t]) => [width - y - t, x, t, w] : (box) => box;
    const extent = this.toDisplayBox([0, 0, width, height]);
    const labeledRegions = labels ? selectLabeledRegions(face.regions) : [];
    // In a close-up for review, a box must show the size that was measured.
    this.margin = zooms && !labels ? 0 : MARGIN_FRACTION * extent[2];
    this.marks = new Map(face.regions.map((region) =>
      [region.subject, this.mark(region, labeledRegions.includes(region), extent, onPick)]));
    const transform = height > width && `matrix(0 -1 1 0 0 ${width})`;
    const image = svg("svg", { role: "img", "aria-label": `${face.regions.length} regions` },
      svg("g", { transform }, renderBackground(face)),
      renderPlanShapes(face.plan_shapes, this.toDisplayBox, labels), [...this.marks.values()].reverse());
    const texts = labeledRegions.map((region) => this.marks.get(region.subject).lastChild);
    this.viewport = new Viewport(image, extent, () => hideOverlappingLabels(texts));
    const caption = [face.name, labels && !face.is_marked && "drawn from its measurements"];
    this.element = h("figure.face", image, zooms && this.viewport.controls(),
      h("figcaption", caption.filter(Boolean).join(" · ")));
  }

  mark(region, hasLabel, extent, onPick) {
    const [x, y, width, height] = this.toDisplayBox(region.box), isDefect = region.counts_as !== "sound";
    const kind = region.is_deciding ? "deciding" : isDefect ? "defect" : "faint";
    const margin = this.margin, isRight = x > extent[2] / 2, isHigh = y < extent[3] / 6;
    const isLow = y + height > (extent[3] * 5) / 6, belowY = isLow ? y : y + height + margin;  // inside, if neither end has room
    return svg(`g.mark.${kind}.${hasLabel ? "named" : ""}`, { onclick: () => onPick?.(region) },
      svg("rect", {
        x: x - margin, y: y - margin,
        width: width + 2 * margin, height: height + 2 * margin,
      }),
      svg("text", {
        x: isRight ? x + width : x, y: isHigh ? belowY : y - margin,
        dy: isHigh ? "1.1em" : "-0.45em", "text-anchor": isRight ? "end" : "start",
      }, formatMarkLabel(region)));
  }

  /** Highlight `region` if it is on this face, and zoom to it if `closeUp` is set. */
  choose(region, closeUp) {
    for (const [subject, mark] of this.marks) mark.classList.toggle("chosen", subject === region.subject);
    if (closeUp && this.marks.has(region.subject)) {
      this.viewport.focus(this.toDisplayBox(region.box), MIN_FOCUS_MM);
    }
    return this;
  }
}

/** Render the image of `face` if it has one that regions cannot be drawn on; else falsy. */
export const renderPlainImage = (face) =>
  face.picture && !face.is_marked && h("figure.face", h("img", { src: face.picture, alt: "The piece" }));

/** Render `face` as a plain image, or else as a `FaceView` with `options`. */
export const renderFace = (face, options) => renderPlainImage(face) || new FaceView(face, options).element;

function renderBackground(face) {
  const [width, height] = face.extent_mm;
  if (face.is_marked) {
    return svg("image", { href: face.picture, width, height, preserveAspectRatio: "none" });
  }
  return [
    face.outline.length
      ? svg("polygon.wood", { points: face.outline.join(" ") })
      : svg("rect.wood", { width, height }),
    face.regions.filter((region) => region.counts_as !== "sound")
      .map((region) => svg("polygon.flaw", { points: region.outline.join(" ") })),
  ];
}

function selectLabeledRegions(regions) {
  const getPriority = (region) => region.is_deciding * 1e6 + region.across_mm + region.along_mm;
  const defects = regions.filter((region) => region.counts_as !== "sound");
  return defects.sort((a, b) => getPriority(b) - getPriority(a)).slice(0, MAX_LABELS);
}

/** Hide each of `texts` that overlaps an earlier, higher-priority one at the current zoom. */
function hideOverlappingLabels(texts) {
  const visibleRects = [];
  for (const text of texts) {
    const a = text.getBoundingClientRect();
    const isOverlapping = visibleRects.some((b) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom);
    text.classList.toggle("crowded", isOverlapping);
    if (!isOverlapping) visibleRects.push(a);
  }
}

function formatMarkLabel(region) {
  if (region.counts_as === "sound") {
    return region.is_corrected ? "no defect" : `${formatClassName(region.label)}? ${formatPercent(region.confidence)}`;
  }
  const sizes = `${Math.round(region.across_mm)}×${Math.round(region.along_mm)}`;
  return `${region.is_deciding ? "▲ " : ""}${formatClassName(region.label)} ${sizes}`;
}
