// A piece's cutting plan: as shapes on a face, and as a table.

import { createPanel, createTable, h, svg } from "./dom.js";
import { formatNumber, formatPercent, renderGradeTag, renderStatusTag } from "./format.js";

/** Render `shapes` through a face's `toDisplayBox`. With `hasLabels`, sections are numbered. */
export function renderPlanShapes(shapes, toDisplayBox, hasLabels) {
  return shapes.map(({ type, outline }, index) => {
    const points = outline.map((point) => toDisplayBox([...point, 0, 0]).slice(0, 2));
    const [x, y] = [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
    return svg(`g.cut.${type}`, svg("polygon", { points: points.join(" ") }),
      hasLabels && type !== "patch" && svg("text", { x, y }, index + 1));
  });
}

/** Format the size, yield and value of `plan` in one line. */
export const formatPlanSummary = (plan) => [
  `${plan.sections.length} section${plan.sections.length === 1 ? "" : "s"}`,
  plan.patches.length > 0 && `${plan.patches.length} patched`,
  `yield ${formatPercent(plan.yield)}`,
  `value ${formatNumber(plan.value, 2)} (uncut ${formatNumber(plan.uncut_value, 2)})`,
].filter(Boolean).join(" · ");

/** Render the sections and patches of `plan`. */
export function renderPlanPanel(plan) {
  const formatSpan = (from, to) => `${formatNumber(from)}–${formatNumber(to)}`;
  const renderSection = (section, index) => [
    index + 1,
    [h("span.wraps", section.product), h("span.dim.wraps", `${formatSpan(section.from_mm, section.to_mm)} mm`,
      section.right_mm && `, strip ${formatSpan(section.left_mm, section.right_mm)}`)],
    h("span.tags", { title: section.reasons.join("\n") }, renderGradeTag(section.grade), renderStatusTag(section.status)),
    formatNumber(section.value, 2),
  ];
  const renderPatch = ({ die, x_mm, y_mm, cost }) =>
    ["", h("span.wraps", `Patch ${die} at x ${formatNumber(x_mm)}, y ${formatNumber(y_mm)}`), "", formatNumber(-cost, 2)];
  const rows = [...plan.sections.map(renderSection), ...plan.patches.map(renderPatch)];
  return createPanel(`Plan · ${plan.cutting_list}`, h("p", formatPlanSummary(plan)),
    rows.length > 0 && createTable(["", `From the ${plan.axis === "along" ? "top end" : "left edge"}`, "Verdict", "Value"], rows));
}
