// Display formatting. Each status has a word and a symbol as well as a color.

import { session } from "./api.js";
import { h } from "./dom.js";

/** The symbol and the word of each status. */
export const STATUSES = {
  ok: ["✓", "OK"],
  review: ["?", "Review"],
  failed: ["✕", "Failed"],
  empty: ["○", "Empty"],
};

/** Replace the underscores in `name` by spaces. */
export const formatName = (name) => name.replaceAll("_", " ");

/** Format the defect class `name`; `sound` is "no defect". */
export const formatClassName = (name) => (name === "sound" ? "no defect" : formatName(name));

/** Format a `reason` of `piece`. A form's reasons name fields, which keep their spelling. */
export const formatReason = (piece, reason = piece.reason) => (piece.grade ? formatName(reason) : reason);

/** Format `number` for the locale, with at most `digits` decimals. */
export const formatNumber = (number, digits = 0) =>
  number.toLocaleString(undefined, { maximumFractionDigits: digits });

/** Format a `fraction` from 0 to 1 as a whole percentage. */
export const formatPercent = (fraction) => `${formatNumber(100 * fraction)}%`;

/** Format an interval of fractions as whole percentages, rounded outwards. */
export const formatInterval = ([low, high]) => `${Math.floor(100 * low)} to ${Math.ceil(100 * high)}%`;

/** Format a size in millimeters. */
export const formatSize = (across, along) => `${Math.round(across)} × ${Math.round(along)} mm`;

/** Format the size of `piece`, or return "" if it was not measured. */
export const formatPieceSize = (piece) => (piece.width_mm ? formatSize(piece.width_mm, piece.length_mm) : "");

/** Format the values that `lot` has. */
export const formatLot = ({ name, order, supplier, thickness_mm }) =>
  [name, order && `order ${order}`, supplier, thickness_mm && `${formatNumber(thickness_mm, 2)} mm`].filter(Boolean).join(" · ");

/** Format the time of day of an ISO 8601 `timestamp`. */
export const formatTime = (timestamp) =>
  new Date(timestamp).toLocaleTimeString(undefined, { timeStyle: "short" });

/** Format an ISO 8601 `timestamp`; a missing one is returned as it is. */
export const formatDateTime = (timestamp) =>
  timestamp && new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** Render the symbol and word of `status`. */
export const renderStatusTag = (status) =>
  h(`span.status.${status}`, h("i", { "aria-hidden": "true" }, STATUSES[status][0]),
    STATUSES[status][1]);

/** Return the CSS class of `grade`, from `tone-0` for the best to `tone-4` for the worst. */
export function getGradeColorClass(grade) {
  const grades = session.about.grades, rank = grades.indexOf(grade);
  return rank < 0 ? "tone-none" : `tone-${Math.round((4 * rank) / Math.max(grades.length - 1, 1))}`;
}

/** Render `grade` in its color, or nothing if it is missing. */
export const renderGradeTag = (grade) => grade && h(`span.grade.${getGradeColorClass(grade)}`, grade);

/** Render the grade, status and correction marker of `piece`. */
export const renderVerdictTags = (piece) =>
  h("span.tags", renderGradeTag(piece.grade), renderStatusTag(piece.status),
    piece.is_corrected && h("span.corrected", "✎ Corrected"));

/** Render a link to the detail view of `piece`. */
export const renderPieceLink = (piece) => h("a", { href: `#piece?n=${piece.number}` }, piece.piece_id);
