// The live dashboard, sized for a wall display.

import { getJson, session } from "./api.js";
import { createPanel, createPlaceholder, createRow, h, setChildren } from "./dom.js";
import { renderFace } from "./face.js";
import { renderFieldTable } from "./piece.js";
import {
  STATUSES, formatDateTime, formatLot, formatName, formatNumber, formatPercent, formatPieceSize, formatReason,
  formatTime, getGradeColorClass, renderGradeTag, renderStatusTag,
} from "./format.js";
import { formatPlanSummary } from "./plan.js";

const POLL_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 8000;
const MAX_FIELDS = 8;

/** Show the dashboard in `element`, and poll until `signal` aborts. */
export async function showLive(element, _, signal) {
  const parts = Object.fromEntries(
    ["alarms", "latest", "verdict", "earlier", "totals"].map((name) => [name, h(`div.${name}`)]));
  parts.alarms.setAttribute("role", "alert");
  setChildren(element, Object.values(parts));
  const renderedJson = {};
  const update = (name, data, draw) => {
    if (renderedJson[name] !== (renderedJson[name] = JSON.stringify(data))) setChildren(parts[name], draw(data));
  };
  const cards = new Map();  // by the JSON of their pieces
  while (!signal.aborted) {
    try {
      const state = await getJson("live", {}, AbortSignal.timeout(REQUEST_TIMEOUT_MS));
      // A restart may have brought other rules, and so other grades.
      const gradesKey = JSON.stringify(Object.keys(state.grades));
      if (renderedJson.grades !== gradesKey) session.about = await getJson("about");
      renderedJson.grades = gradesKey;
      await preloadImages(state.pieces[0]);
      element.classList.toggle("stale", Boolean(state.outage));
      update("alarms", [state.outage, state.line], ([outage, line]) =>
        outage ? renderOutage(outage) : renderAlarms(line));
      update("latest", state.pieces[0] ?? null, renderLatest);
      update("verdict", state.pieces[0] ?? null, renderVerdict);
      updateCards(parts.earlier, cards, state.pieces.slice(1));
      update("totals", { ...state, pieces: null }, renderTotals);
    } catch (error) {
      element.classList.add("stale");
      update("alarms", error.status ? error.message : "Gradeline does not answer", renderOutage);
      update("totals", null, () => null);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}

/** Decode the images of `piece` before it is shown, to avoid flicker. */
function preloadImages(piece) {
  const facesWithImage = (piece?.faces ?? []).filter((face) => face.picture);
  return Promise.allSettled(facesWithImage.map((face) =>
    Object.assign(new Image(), { src: face.picture }).decode()));
}

const renderAlarm = (title, text) => h("p.alarm", h("strong", `⚠ ${title}`), text);

const renderOutage = (message) => renderAlarm("Not live", `${message}. What is shown here is old.`);

/** Show a card for each of `pieces`. One that is in `cards` stays in place, and keeps the focus. */
function updateCards(container, cards, pieces) {
  const piecesByKey = new Map(pieces.map((piece) => [JSON.stringify(piece), piece]));
  for (const [key, card] of cards) if (!piecesByKey.has(key) && cards.delete(key)) card.remove();
  [...piecesByKey].forEach(([key, piece], index) => {
    if (!cards.has(key)) container.insertBefore(cards.set(key, renderCard(piece)).get(key), container.children[index] ?? null);
  });
}

function renderAlarms(line) {
  const raised = line?.alarms ?? [];
  const isNew = (problem) => !raised.some(({ message }) => problem.includes(message));
  return [
    line?.problems.filter(isNew).map((problem) => renderAlarm("Line", problem)),
    raised.map((item) => renderAlarm(formatName(`${item.alarm} ${item.camera}`), item.message)),
  ];
}

function renderLatest(piece) {
  if (!piece) return createPlaceholder("Waiting for the first piece");
  if (piece.fields.length) {
    const sortedFields = piece.fields.toSorted((a, b) => (a.status === "ok") - (b.status === "ok"));
    const table = renderFieldTable(sortedFields.slice(0, MAX_FIELDS)), hiddenCount = sortedFields.length - MAX_FIELDS;
    if (hiddenCount > 0) table.querySelector("tbody").append(createRow([h("span.dim", `and ${hiddenCount} more`)]));
    return table;
  }
  return piece.faces.length ? piece.faces.map((face) => renderFace(face)) : createPlaceholder(piece.reason);
}

function renderVerdict(piece) {
  if (!piece) return null;
  const sign = piece.grade ?? STATUSES[piece.status][0];
  const large = h("strong", sign);
  large.style.setProperty("--letters", sign.length);
  const isDiverted = piece.sorter_grade && piece.grade && piece.sorter_grade !== piece.grade;
  return h("a", { href: `#piece?n=${piece.number}` },
    h(`div.large.${piece.status === "ok" && piece.grade ? getGradeColorClass(piece.grade) : piece.status}`, large),
    h("div.summary", renderStatusTag(piece.status), isDiverted && h("span", `sent to ${piece.sorter_grade}`)),
    h("p.why", formatReason(piece) || (piece.grade ? "Within every assessed limit" : piece.template)),
    h("p.dim", [formatDateTime(piece.graded_at), formatPieceSize(piece)].filter(Boolean).join(" · ")),
    piece.plan && h("p.dim", formatPlanSummary(piece.plan)),
    piece.lot && h("p.dim", `Lot ${formatLot(piece.lot)}`),
    h("p.dim", piece.piece_id));
}

const renderCard = (piece) =>
  h("a.card", { href: `#piece?n=${piece.number}`, title: piece.piece_id },
    piece.faces.length
      ? renderFace(piece.faces[0], { labels: false })
      : h("p", h("b", piece.piece_id), h("div.dim", piece.reason)),
    h("span.tags", renderGradeTag(piece.grade), renderStatusTag(piece.status)));

function renderTotals(state) {
  const total = Object.values(state.statuses).reduce((sum, value) => sum + value, 0);
  const renderBar = (tag, kind, pieces) => {
    const level = h(`div.${kind}`);
    level.style.width = `${(100 * pieces) / (total || 1)}%`;
    return h("div.share", tag, h("div.bar", level), h("b", formatPercent(pieces / (total || 1))),
      h("span.dim", formatNumber(pieces)));
  };
  const renderMetric = (value, name) => h("div", h("b", value), h("span.dim", name));
  const grades = Object.entries(state.grades);
  const statuses = Object.keys(STATUSES).filter((status) =>
    status === "ok" ? !grades.length : status === "review" || state.statuses[status]);
  const span = state.shift_started_at ? `Shift since ${formatTime(state.shift_started_at)}` : "Whole batch";
  return [
    createPanel(`${span} · ${formatNumber(total)} ${session.about.is_form ? "forms" : "pieces"}`, h("div.shares",
      grades.map(([grade, pieces]) => renderBar(renderGradeTag(grade), getGradeColorClass(grade), pieces)),
      statuses.map((status) => renderBar(renderStatusTag(status), status, state.statuses[status] ?? 0)))),
    state.shift_started_at && h("section.panel.figures",
      renderMetric(formatNumber(state.pieces_per_min), `${session.about.is_form ? "forms" : "pieces"}/min`),
      renderMetric(state.latency_ms == null ? "–" : formatNumber(state.latency_ms), "ms latency"),
      state.line && !state.outage
        ? renderMetric(state.line.alarms.length || "✓", state.line.alarms.length ? "alarms" : "no alarms")
        : renderMetric("–", "alarms unknown")),
  ];
}
