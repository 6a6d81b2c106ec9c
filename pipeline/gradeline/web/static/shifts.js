// Totals by shift.

import { getJson, toQueryString } from "./api.js";
import { createButton, createPlaceholder, createTable, h, setChildren } from "./dom.js";
import { renderFilterBar, renderTimeSpanControls } from "./history.js";
import { formatName, formatNumber } from "./format.js";

/** Show the shift totals for the time span of `filters` in `element`. */
export async function showShifts(element, filters, signal) {
  // Shifts are in the server's time zone, so the span is sent as it was typed.
  const { columns, rows, time_zone } = await getJson("shifts", filters, signal);
  const { since = "31 days before", until = "now" } = filters;
  const span = `from ${since} until ${until}`.replace(/(\d)T(\d)/g, "$1 $2");
  const formatCell = (value) => (typeof value === "number" ? formatNumber(value, 2) : value ?? "–");
  const header = columns.map((name) => (name === "area_m2" ? "area, m²" : formatName(name)));
  setChildren(element,
    renderFilterBar("shifts", renderTimeSpanControls(filters)),
    h("section.panel", h("h2", `Shift reports · ${span} · times in ${time_zone}`),
      rows.length
        ? createTable(header, rows.toReversed().map((row) => row.map(formatCell)))
        : createPlaceholder("No shifts")),
    h("div.actions",
      h("a.button", { href: `api/shifts.csv?${toQueryString(filters)}`, download: true }, "Export CSV"),
      createButton("Print", () => print()),
      h("a.button.apart", { href: "#history" }, "Pieces")));
}
