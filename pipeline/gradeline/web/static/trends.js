// The line by hour, and the agreement of its ok verdicts with audits.

import { getJson, session } from "./api.js";
import { createPanel, h, setChildren } from "./dom.js";
import {
  formatDateTime, formatInterval, formatNumber, formatPercent, formatTime, getGradeColorClass, renderGradeTag,
} from "./format.js";
import { bindIfChanged, createOutageNotice, startPolling } from "./polling.js";

const REFRESH_MS = 5000;
const SPANS = { 8: "8 hours", 24: "24 hours", 168: "7 days", 720: "30 days" };
const TICK_COUNT = 4;

/** Show the trends of the last `hours` hours in `element`. */
export async function showTrends(element, { hours = "24" }, signal) {
  const outage = createOutageNotice(), audits = h("div.contents"), charts = h("div.charts");
  const auditLink = h("a.button.apart", { href: "#review?audits=1" });
  const showAudits = bindIfChanged(audits, renderAudits), showCharts = bindIfChanged(charts, renderCharts);
  await startPolling(async () => {
    const trends = await getJson("trends", { hours }, signal);
    setChildren(auditLink, `Audit pieces (${formatNumber(trends.pending_audits)})`).hidden = !trends.pending_audits;
    showAudits(trends.audits);
    showCharts(trends.hours);
  }, REFRESH_MS, outage, signal);
  setChildren(element,
    h("div.heading", h("h1", "The last"), Object.entries(SPANS).map(([count, text]) =>
      h("a.button", { href: `#trends?hours=${count}`, "aria-current": count === hours && "true" }, text)), auditLink, outage),
    !session.about.is_form && createPanel("Audits: how often a random OK piece has the grade that an operator gives it", audits),
    charts);
}

const renderMetric = (value, name) => h("div", h("b", value), h("span.dim", name));

function renderAudits(audits) {
  if (!audits.length) return h("p", "No piece was sampled in this time.");
  return audits.map(({ model, sampled, audited, agreed, over_graded, agreement_interval }) => h("div.audit",
    h("div.figures",
      renderMetric(audited ? formatPercent(agreed / audited) : "–", "agree"),
      renderMetric(audited ? formatInterval(agreement_interval) : "–", "95% confidence interval"),
      renderMetric(formatNumber(over_graded), "over-graded"),
      renderMetric(`${formatNumber(audited)} of ${formatNumber(sampled)}`, "sampled pieces audited")),
    h("p.dim", `Model ${model}`)));
}

function renderCharts(hours) {
  const grades = [...new Set([...session.about.grades, ...hours.flatMap((hour) => Object.keys(hour.grades))])];
  const countOk = (hour) => Object.values(hour.grades).reduce((sum, count) => sum + count, 0);
  const noun = session.about.is_form ? "Forms" : "Pieces";
  const createBar = (className, getValue) => [{ className, getValue }];
  const charts = [
    renderChart(noun, hours, createBar("tone-none", (hour) => hour.pieces), formatNumber),
    renderChart("Sent to review", hours, createBar("review", (hour) => hour.sent_to_review / hour.pieces), formatPercent),
  ];
  if (session.about.is_form) return charts;
  const gradeSeries = grades.map((name) =>
    ({ name, className: getGradeColorClass(name), getValue: (hour) => (hour.grades[name] ?? 0) / countOk(hour) }));
  return [...charts,
    renderChart(["Grade mix of OK pieces", grades.map(renderGradeTag)], hours, gradeSeries, formatPercent),
    renderChart("Defects per piece", hours, createBar("tone-2", (hour) => hour.defects / (hour.pieces - hour.failed)),
      (value) => formatNumber(value, 2))];
}

/** Render a column for each of `hours`, in which the values of `series` are stacked. */
function renderChart(title, hours, series, formatValue) {
  const stacks = hours.map((hour) => series.map(({ getValue }) => getValue(hour) || 0));
  const maxValue = Math.max(...stacks.map((values) => values.reduce((sum, value) => sum + value, 0))) || 1;
  const columns = hours.map((hour, index) => {
    const values = stacks[index], texts = series.map(({ name = "" }, row) => `${name} ${formatValue(values[row])}`.trim());
    const label = `${formatDateTime(hour.starts_at)}: ${hour.pieces ? texts.join(", ") : "no pieces"}`;
    return h("div.column", { title: label, role: "img", "aria-label": label }, series.map(({ className }, row) => {
      const segment = h(`div.${className}`);
      segment.style.height = `${(100 * values[row]) / maxValue}%`;
      return segment;
    }));
  });
  const formatTick = (time) => hours.length > 24
    ? new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric" })
    : formatTime(time);
  const ticks = Array.from({ length: TICK_COUNT }, (_, index) =>
    h("span", formatTick(hours[Math.floor((index * hours.length) / TICK_COUNT)].starts_at)));
  return createPanel(title, h("div.chart",
    h("div.scale", [maxValue, maxValue / 2, 0].map((value) => h("span", formatValue(value)))),
    h("div.columns", columns), h("div.ticks", ticks)));
}
