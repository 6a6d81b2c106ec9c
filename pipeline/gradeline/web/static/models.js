// The shadow model beside the line's: where they disagree, their scores, promotion and rollback.

import { canEdit, getJson, sendJson, session } from "./api.js";
import { createButton, createPanel, createPlaceholder, createTable, h, setChildren, showToast } from "./dom.js";
import { renderFace } from "./face.js";
import {
  formatDateTime, formatInterval, formatNumber, formatPercent, formatReason, renderGradeTag,
  renderPieceLink, renderVerdictTags,
} from "./format.js";
import { bindIfChanged, createOutageNotice, startPolling } from "./polling.js";

const REFRESH_MS = 2000;
const MAX_ASPECT_RATIO = 3;
const CONCLUSIONS = {
  better: "✓ The shadow model agrees with the corrections more often, beyond chance.",
  worse: "✕ The shadow model agrees with the corrections less often, beyond chance.",
  undecided: "? The corrections so far do not show that either model is better.",
};

/** Show the latest shadow trial in `element`, with the disagreements before the piece number `before`. */
export async function showModels(element, { before }, signal) {
  const outage = createOutageNotice(), notice = h("p.alarm", { role: "alert", hidden: true });
  const status = h("div.contents"), actions = h("div.actions"), confirmation = h("div.confirmation", { hidden: true });
  const trial = h("div.contents"), history = h("div.contents"), disagreements = h("div.disagreements");
  let models, shownPair;

  function askToConfirm(path, body, question, warning) {
    const confirm = async () => {
      confirmation.hidden = true;
      try {
        await sendJson(`models/${path}`, body);
        showToast("The model was changed");
      } catch (error) {
        setChildren(notice, h("strong", "✕ Not changed"), error.message).hidden = false;
      }
      await refresh();
    };
    const cancel = createButton("Cancel", () => (confirmation.hidden = true));
    notice.hidden = true;
    setChildren(confirmation, h("p", question), warning && h("p", warning),
      h("div.actions", cancel, createButton("Confirm", confirm, { class: "primary" }))).hidden = false;
    cancel.focus();
  }

  const renderActions = ({ version: replaces, candidate, rolls_back_to }) => canEdit() && [
    candidate && createButton("Promote the shadow model", () => askToConfirm("promote", { version: candidate, replaces },
      `From the next piece, ${candidate} grades for the sorter.`, CONCLUSIONS[models.trial.scores.conclusion]), { class: "primary" }),
    rolls_back_to && createButton("Roll back", () => askToConfirm("roll-back", { replaces },
      `From the next piece, ${rolls_back_to} grades for the sorter again.`)),
  ];
  const [showStatus, showActions, showTrial, showHistory] = [
    [status, renderStatus], [actions, renderActions], [trial, renderTrial], [history, renderHistory],
  ].map((pair) => bindIfChanged(...pair));

  async function loadDisagreements() {
    setChildren(disagreements, renderDisagreements(await getJson("models/disagreements", { before }, signal), models.trial));
  }

  async function refresh() {
    models = await getJson("models", {}, signal);
    const { version, rolls_back_to, trial: latest } = models, shadow = latest?.shadow_model;
    showStatus(models);
    showActions({ version, rolls_back_to, candidate: latest?.line_model === version && shadow !== rolls_back_to && shadow });
    showTrial(latest);
    showHistory(models.history);
    // The images stay while they are being looked at, unless there were none or the trial has changed.
    const pair = JSON.stringify([latest?.line_model, shadow, latest?.differences.length > 0]);
    if (pair !== shownPair) await loadDisagreements();
    shownPair = pair;
  }

  await startPolling(refresh, REFRESH_MS, outage, signal);
  const newest = before ? h("a.button.apart", { href: "#models" }, "Newest") : createButton("Newest", loadDisagreements, { class: "apart" });
  setChildren(element,
    h("div.heading", h("h1", "Where the models disagree"), newest, outage, notice),
    h("aside", createPanel("Models", status, actions, confirmation), trial, history), disagreements);
}

function renderStatus({ version, on_the_line, problems, trial }) {
  const entries = [["In force", version],
    on_the_line && on_the_line !== version && ["On the line", `still ${on_the_line}`],
    trial && trial.shadow_model !== version && ["Shadow", `${trial.shadow_model}${trial.is_running === false ? " (not loaded)" : ""}`]];
  return [h("dl", entries.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)])),
    problems.map((problem) => h("p.alarm", h("strong", "⚠"), problem))];
}

const formatFraction = (count, total) => (total ? formatPercent(count / total) : "–");

function renderTrial(trial) {
  if (!trial) return null;
  const { compared, skipped, differences, scores } = trial;
  const differingCount = differences.reduce((sum, { pieces }) => sum + pieces, 0);
  const [lineReviews, shadowReviews] = trial.sent_to_review.map((count) => formatFraction(count, compared));
  const renderOutcome = (name) => (session.about.grades.includes(name) ? renderGradeTag(name) : name);
  return [
    renderScores(scores),
    createPanel(`Live pieces beside ${trial.line_model}, since ${formatDateTime(trial.started_at)}`,
      h("div.figures", [[formatNumber(compared), "compared"], [formatFraction(differingCount, compared), "differ in grade"],
        [formatNumber(skipped), "skipped"]].map(([value, name]) => h("div", h("b", value), h("span.dim", name)))),
      h("p", `Sent to review: ${lineReviews} by the line, ${shadowReviews} by the shadow.`),
      h("div.moves", differences.map(({ line, shadow, pieces }) =>
        h("span", renderOutcome(line), " → ", renderOutcome(shadow), h("span.dim", ` × ${formatNumber(pieces)}`))))),
  ];
}

function renderScores({ pieces, trained_on, unread, line, shadow, conclusion }) {
  const renderRow = (name, format) => [name, format(line), format(shadow)];
  const notes = [trained_on > 0 && `${formatNumber(trained_on)} more were trained on, and are left out.`,
    unread > 0 && `${formatNumber(unread)} are yet to be read.`,
    pieces > 0 && "Corrected pieces are mostly hard ones: Trends has the line's own rate."];
  return createPanel(`On ${formatNumber(pieces)} corrected pieces that neither was trained on`,
    pieces > 0 && createTable(["", "Line", "Shadow"], [
      renderRow("Same grade", (score) => h("b", formatFraction(score.agreed, pieces))),
      renderRow("95% interval", (score) => formatInterval(score.agreement_interval)),
      renderRow("Over-graded", (score) => formatNumber(score.over_graded)),
      renderRow("Wrong and OK", (score) => formatNumber(score.wrong_and_ok)),
      renderRow("Sent to review", (score) => formatFraction(score.sent_to_review, pieces)),
    ]),
    h("p", CONCLUSIONS[conclusion]), h("p.dim", notes.filter(Boolean).join(" ")));
}

const renderHistory = (changes) => changes.length > 0 && createPanel("Changes",
  h("ul.reasons", changes.map((change) => h("li", `${change.previous_version} → ${change.version}`,
    h("div.dim", `${change.applied_by}, ${formatDateTime(change.applied_at)}`)))));

/** A long piece needs the whole width, and zoom. */
const isLong = (piece) =>
  piece.faces.some(({ extent_mm }) => Math.max(...extent_mm) > MAX_ASPECT_RATIO * Math.min(...extent_mm));

function renderDisagreements(page, trial) {
  if (!trial) {
    return createPlaceholder("No shadow model has run",
      "Train one with `gradeline retrain`, name it under [shadow] in the config, and send the daemon SIGHUP.");
  }
  if (!page.pieces.length) return createPlaceholder("The grades agree so far");
  const renderVerdict = (name, piece) => h("div.model-verdict",
    h("div", h("b", name), " ", renderVerdictTags(piece), h("p.dim", formatReason(piece))),
    piece.faces.map((face) => renderFace(face, { zooms: isLong(piece) })));
  return [
    page.pieces.map(({ line, shadow, corrected }) => h(`section.panel.disagreement.${isLong(line) ? "long" : ""}`,
      h("div.heading", renderPieceLink(line), h("span.dim", formatDateTime(line.graded_at)),
        corrected && h("span.apart", renderVerdictTags(corrected))),
      renderVerdict("Line", line), renderVerdict("Shadow", shadow))),
    page.before && h("a.button", { href: `#models?before=${page.before}` }, "Older"),
  ];
}
