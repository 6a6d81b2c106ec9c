// The current lot, and the totals by lot or by supplier.

import { canEdit, getJson, sendJson, session, toQueryString } from "./api.js";
import {
  createButton, createLabel, createPanel, createPlaceholder, createSelect, createTable, h, setChildren,
  showToast,
} from "./dom.js";
import { formatDateTime, formatLot, formatName, formatNumber } from "./format.js";
import { renderFilterBar, renderTimeSpanControls, withUtcTimes } from "./history.js";

const POLL_INTERVAL_MS = 2000;
const DEFAULT_SPAN_DAYS = 31;
const COLUMN_TITLES = { thickness_mm: "thickness, mm", area_m2: "area, m²", volume_m3: "volume, m³" };

/** Show the current lot and the report for `filters` in `element`. */
export async function showLots(element, filters, signal) {
  const { is_batch } = session.about, { by = "lot" } = filters;
  const span = is_batch ? {} : { since: filters.since ?? getDefaultStart(filters.until), until: filters.until };
  const query = { ...withUtcTimes(span), by };
  const { columns, rows } = await getJson("lots", query, signal);
  const renderCell = (value, index) => {
    const name = columns[index];
    if (value == null || value === "") return "–";
    if (name === "lot") return h("a", { href: `#history?${toQueryString({ lot: value, ...span })}` }, value);
    if (name === "yield") return `${formatNumber(100 * value, 1)}%`;
    return typeof value === "number" ? formatNumber(value, name === "volume_m3" ? 3 : 2) : value;
  };
  const renderLink = (text, path) => h("a.button", { href: `api/${path}?${toQueryString(query)}`, download: true }, text);
  setChildren(element,
    !is_batch && await renderCurrentLot(signal),
    renderFilterBar("lots", !is_batch && renderTimeSpanControls(span),
      createLabel("Totals by", createSelect({ name: "by" }, [["lot", "Lot"], ["supplier", "Supplier"]], by))),
    h("section.panel.report", rows.length
      ? createTable(columns.map((name) => COLUMN_TITLES[name] ?? formatName(name)),
        rows.toReversed().map((row) => row.map(renderCell)))
      : createPlaceholder(is_batch ? "No piece has a lot" : "No piece in this time has a lot")),
    h("div.actions", h("span.dim", "Export"), renderLink("CSV", "lots.csv"), renderLink("Excel", "lots.xlsx"),
      createButton("Print", () => print())));
}

/** Return the local midnight `DEFAULT_SPAN_DAYS` before `until`, or before now, as an input's value. */
function getDefaultStart(until) {
  const end = until ? new Date(until) : new Date();
  const start = new Date(Date.UTC(end.getFullYear(), end.getMonth(), end.getDate() - DEFAULT_SPAN_DAYS));
  return start.toISOString().slice(0, 16);
}

/** Render the current lot, which is polled until `signal` aborts, with a form to start another. */
async function renderCurrentLot(signal) {
  const initial = await getJson("lot", {}, signal), status = h("p.current-lot");
  const showStatus = ({ lot, set_at, set_by }) => setChildren(status,
    h("b", lot ? formatLot(lot) : "None"), set_at && h("span.dim", ` since ${formatDateTime(set_at)}, set by ${set_by}`));
  showStatus(initial);
  // The live view reports an outage; here the last known lot stays.
  const timer = setInterval(() => getJson("lot", {}, signal).then(showStatus, () => {}), POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));

  const setLot = async (values) => {
    const current = await sendJson("lot", values);
    showStatus(current);
    showToast(current.lot ? `The next pieces are in ${formatLot(current.lot)}` : "The next pieces have no lot");
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.currentTarget));
    // Text, not a number input: some browsers drop a decimal comma from that without notice.
    return setLot({ ...values, thickness_mm: values.thickness_mm.trim().replace(",", ".") || null });
  };
  const renderInput = (title, name, attributes) =>
    createLabel(title, h("input", { name, maxlength: 100, autocomplete: "off", ...attributes }));
  return createPanel("Current lot", status, canEdit() && h("form.filters", { onsubmit },
    renderInput("New lot", "name", { required: true }),
    renderInput("Order", "order"),
    renderInput("Supplier", "supplier", { list: "suppliers" }),
    h("datalist", { id: "suppliers" }, initial.suppliers.map((value) => h("option", { value }))),
    renderInput("Thickness, mm", "thickness_mm", { inputmode: "decimal", size: 8, value: initial.lot?.thickness_mm }),
    h("button.primary", "Start lot"), createButton("End lot", () => setLot({}))));
}
