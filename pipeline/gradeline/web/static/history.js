// Stored pieces, filtered by the URL's parameters.

import { getJson, session, toQueryString } from "./api.js";
import {
  createButton, createLabel, createPlaceholder, createRow, createSelect, createTable, h,
  setChildren,
} from "./dom.js";
import {
  STATUSES, formatDateTime, formatName, formatNumber, formatPieceSize, formatReason,
  renderPieceLink, renderVerdictTags,
} from "./format.js";

const SCAN_MS = 50;  // of one request; a longer search continues in further ones

/** Show the pieces that match `filters` in `element`, a page at a time. */
export async function showHistory(element, filters, signal) {
  const { grades, classes, is_form, is_batch } = (session.about = await getJson("about"));
  const renderChoice = (name, title, options) =>
    createLabel(title, createSelect({ name }, [["", "Any"], ...options], filters[name]));
  // An export follows what is typed, even before Show.
  const getExportUrl = (values, format) => `api/export?${toQueryString({ ...withUtcTimes(values), format })}`;
  const renderLink = (text, format) => h("a.button", {
    href: getExportUrl(filters, format), download: true,
    onclick: (event) => (event.target.href = getExportUrl(getFormValues(element.querySelector("form")), format)),
  }, text);
  const countLabel = h("b.count");
  const list = h("section.panel", createPlaceholder("Searching"));
  setChildren(element,
    renderFilterBar("history",
      !is_batch && renderTimeSpanControls(filters),
      renderChoice("status", "Status", Object.entries(STATUSES).map(([name, [, word]]) => [name, word])),
      !is_form && renderChoice("grade", "Grade", grades.map((grade) => [grade, grade])),
      !is_form && renderChoice("class", "Defect", classes.map((name) => [name, formatName(name)])),
      !is_form && createLabel("Lot", h("input", { name: "lot", type: "search", size: 10, value: filters.lot })),
      createLabel(is_form ? "Id or value" : "Id", h("input", { name: "search", type: "search", value: filters.search }))),
    list,
    h("div.actions", countLabel, h("span.dim", "Export"), renderLink("CSV", "csv"),
      !is_form && renderLink("Defects CSV", "defects"),
      renderLink("Excel", "xlsx"),
      renderLink("JSON lines", "jsonl"),
      !is_batch && h("a.button.apart", { href: "#shifts" }, "Shift reports")));

  const header = [!is_batch && "Time", is_form ? "Form" : "Piece", "Verdict",
    ...(is_form ? ["Template"] : ["Size", "Defects"]), "Why"].filter(Boolean);
  const renderRow = (piece) => createRow([
    ...(is_batch ? [] : [formatDateTime(piece.graded_at)]), renderPieceLink(piece), renderVerdictTags(piece),
    ...(is_form ? [piece.template] : [formatPieceSize(piece), piece.defects]),
    h("span.wraps", formatReason(piece)),
  ], { class: "opens", onclick: () => (location.hash = `piece?n=${piece.number}`) });

  const resultTable = createTable(header, []), olderButton = createButton("Older", () => loadNextPage());
  // The pages and the scroll offset are kept in the history entry, so that Back restores them.
  const savedPosition = history.state ?? {}, position = { pageCount: 0, scrollTop: 0 };
  let before = savedPosition.before;
  async function loadNextPage() {
    olderButton.disabled = true;
    const page = await fetchPage(filters, before, signal).finally(() => (olderButton.disabled = false));
    resultTable.querySelector("tbody").append(...page.pieces.map(renderRow));
    position.before ??= page.pieces[0] && page.pieces[0].number + 1;
    position.pageCount += 1;
    olderButton.hidden = !(before = page.before);
    return page.pieces.length;
  }
  resultTable.append(olderButton);
  const hasPieces = await loadNextPage();
  while (before && position.pageCount < savedPosition.pageCount) await loadNextPage();
  setChildren(list, hasPieces ? resultTable : createPlaceholder("Nothing matches"));
  resultTable.scrollTop = savedPosition.scrollTop ?? 0;
  resultTable.addEventListener("click", (event) => {
    position.scrollTop = resultTable.scrollTop;
    if (event.target !== olderButton) history.replaceState(position, "");
  }, { capture: true });
  const { count, is_exact } = await getJson("piece-count", { ...withUtcTimes(filters), scan_ms: SCAN_MS }, signal);
  const shownCount = resultTable.querySelector("tbody").rows.length;
  setChildren(countLabel, `${is_exact || !before ? "" : "At least "}${formatNumber(Math.max(count, shownCount))} found`);
}

/** Return the next page that has a piece, or else the last one. */
async function fetchPage(filters, before, signal) {
  const page = await getJson("pieces", { ...withUtcTimes(filters), before, scan_ms: SCAN_MS }, signal);
  return page.pieces.length || !page.before ? page : fetchPage(filters, page.before, signal);
}

const getFormValues = (form) => Object.fromEntries(new FormData(form));

/** Render a form that navigates to `view` with the values of `controls` as parameters. */
export function renderFilterBar(view, ...controls) {
  const navigate = (event) => {
    event.preventDefault();
    const hash = `#${view}?${toQueryString(getFormValues(event.currentTarget))}`;
    if (hash !== location.hash) return (location.hash = hash);
    history.replaceState(null, "");
    dispatchEvent(new Event("hashchange"));  // the same filters, fetched again
  };
  // Only a select submits on change: a time or an id is incomplete while it is typed.
  const onchange = (event) => event.target.matches("select") && navigate(event);
  return h("form.filters", { onsubmit: navigate, onchange }, controls,
    h("button.primary", "Show"), h("a.button", { href: `#${view}` }, "Clear"));
}

/** Render the `since` and `until` inputs, initialized from `filters`. */
export const renderTimeSpanControls = (filters) =>
  [["since", "From"], ["until", "Until"]].map(([name, title]) =>
    createLabel(title, h("input", { name, type: "datetime-local", value: filters[name] })));

/** Return `filters` with its local times in UTC, because the server's time zone may differ. */
export function withUtcTimes(filters) {
  const toIso = (timestamp) => timestamp && new Date(timestamp).toISOString();
  return { ...filters, since: toIso(filters.since), until: toIso(filters.until) };
}
