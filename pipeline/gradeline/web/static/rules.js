// Edit the rules, see what they would have changed, apply them, and roll back.

import { canEdit, getJson, sendJson, session } from "./api.js";
import { createButton, createPanel, createTable, h, setChildren, showToast } from "./dom.js";
import {
  formatDateTime, formatName, formatNumber, renderGradeTag, renderPieceLink, renderVerdictTags,
} from "./format.js";

const POLL_INTERVAL_MS = 2000;
// Unsaved `text`, with the rules that it is `basedOn` and its `author`. It outlives navigation.
let draft;

/** Show the rule editor, its preview and the change history in `element`. */
export async function showRules(element, _, signal) {
  let activeRules, previewed;
  if (draft?.author !== session.visitor) draft = undefined;
  const editor = h("textarea", {
    "aria-label": "The rules, as TOML", spellcheck: "false", wrap: "off", readonly: !canEdit(),
    oninput: () => {
      draft = { basedOn: activeRules, author: session.visitor, ...draft, text: editor.value };
      apply.disabled = draft.text !== previewed;
      showState();
    },
    onkeydown: (event) => event.key === "Enter" && event.ctrlKey && preview(),
  });
  const [state, outcome, historyElement] = [h("div.heading"), h("div"), h("div")];
  const apply = createButton(session.about.is_batch ? "Apply to this batch" : "Apply to the line",
    () => change("apply", { toml: previewed, replaces: (draft?.basedOn ?? activeRules).version }),
    { class: "primary" });

  function show(response) {
    [activeRules, previewed, apply.disabled] = [response, undefined, true];
    editor.value = draft?.text ?? response.toml;
    setChildren(outcome, renderLimits("Limits in force", response));
    setChildren(historyElement, response.history.length > 0
      && renderChanges(response, (to) => change("roll-back", { to, replaces: response.version })));
    showState();
  }

  function showState() {
    const { version, on_the_line } = activeRules, isPending = on_the_line && on_the_line !== version;
    setChildren(state, h("h1", version), on_the_line && h(`span.status.${isPending ? "review" : "ok"}`,
      isPending ? `… The line still grades by ${on_the_line}` : "✓ In force on the line"),
    !on_the_line && !session.about.is_batch && h("span.dim", "A daemon on this store takes what is applied here."),
    draft && h("span.status.review", "✎ The text is a draft, and is not in force"),
    draft && draft.basedOn.version !== version && renderConflict(draft.basedOn, activeRules, () => {
      draft.basedOn = activeRules;
      showState();
    }));
  }

  /** Follow other editors' changes, and the daemon's reload. A draft's text is left alone. */
  async function pollRules() {
    const shownRules = activeRules, response = await getJson("rules", {}, signal).catch(() => shownRules);
    if (signal.aborted) return;
    if (shownRules === activeRules && response.version !== activeRules.version) show(response);
    else if (shownRules === activeRules && response.on_the_line !== activeRules.on_the_line) {
      activeRules = response;
      showState();
    }
    setTimeout(pollRules, POLL_INTERVAL_MS);
  }

  async function preview() {
    const toml = editor.value;
    try {
      const response = await sendJson("rules/preview", { toml });
      setChildren(outcome, renderEffects(response), renderLimits("Limits after the change", response));
      [previewed, apply.disabled] = [toml, toml !== editor.value];
    } catch (error) {
      setChildren(outcome, h("p.alarm", { role: "alert" }, h("strong", "✕ Not valid"), error.message));
    }
  }

  async function change(action, body) {
    const response = await sendJson(`rules/${action}`, body).catch(async (error) => {
      if (error.status === 409) show(await getJson("rules"));
      throw error;
    });
    draft = undefined;
    session.about = await getJson("about");
    show(response);
    showToast(action === "apply" ? "Applied" : "Rolled back");
  }

  async function discard() {
    const response = await getJson("rules");
    draft = undefined;
    show(response);
  }

  function download() {
    const href = URL.createObjectURL(new Blob([editor.value]));
    h("a", { href, download: `${activeRules.version.replace(/@[^@]*$/, "")}${draft ? "-draft" : ""}.toml` }).click();
  }

  show(await getJson("rules", {}, signal));
  setChildren(element, state,
    h("section.editor", editor, h("div.actions",
      canEdit() && [createButton("Preview", preview), apply, createButton("Discard", discard)],
      createButton("Download", download, { class: "apart" }))),
    h("aside", outcome, historyElement));
  setTimeout(pollRules, POLL_INTERVAL_MS);
}

/** Render the lines by which `activeRules` differ from `baseRules`, on which a draft was made. */
function renderConflict(baseRules, activeRules, onResolve) {
  const [oldLines, newLines] = [baseRules, activeRules].map(({ toml }) => toml.split("\n"));
  const listMissing = (lines, others, sign) =>
    lines.filter((line) => !others.includes(line)).map((line) => `${sign} ${line}`);
  const author = activeRules.history.find(({ version }) => version === activeRules.version)?.applied_by;
  return h("div.alarm", { role: "alert" }, h("strong", "⚠ Stale draft"),
    h("div", `${author ?? "The rule file"} changed the rules after this draft was begun. `,
      "Copy the change into the draft, or discard the draft.",
      h("pre", [...listMissing(oldLines, newLines, "−"), ...listMissing(newLines, oldLines, "+")].join("\n"))),
    createButton("Let my draft replace them", onResolve, { class: "apart" }));
}

const joinNumbersToUnits = (text) => text.replace(/(\d) /g, "$1\u00a0");

const renderLimits = (title, { table: [header, ...rows], notes }) =>
  createPanel(title, createTable(header, rows.map((row) =>
    row.map((cell) => h("span.wraps", joinNumbersToUnits(formatName(cell)))))),
    notes.map((note) => h("p.dim", note)));

function renderEffects({ pieces, changed, lapsed_grades, moves, in_review, value, examples }) {
  const renderMetric = (text, name) => h("div", h("b", text), h("span.dim", name));
  const formatTransition = (pair) => pair.map((number) => formatNumber(number)).join(" → ");
  const moved = moves.filter(({ was, now }) => was !== now).sort((a, b) => b.pieces - a.pieces);
  return createPanel(`On the last ${formatNumber(pieces)} pieces`,
    h("div.figures", renderMetric(formatNumber(changed), "change grade"),
      renderMetric(formatTransition(in_review), "in review"),
      value && renderMetric(formatTransition(value), "value")),
    lapsed_grades > 0 && h("p.status.review",
      `Grades set by hand that do not hold under these rules: ${formatNumber(lapsed_grades)}`),
    h("div.moves", moved.map((move) =>
      h("span.tags", renderGradeTag(move.was), "→", renderGradeTag(move.now), h("b", formatNumber(move.pieces))))),
    examples.length > 0 && h("details", h("summary", "Pieces that change"),
      createTable(["Piece", "Was", "Would be", "Why"], examples.map(([was, now]) =>
        [renderPieceLink(was), renderVerdictTags(was), renderVerdictTags(now),
          h("span.wraps", formatName(now.reason))]))));
}

const renderChanges = ({ history, version }, rollBack) =>
  createPanel("Changes", createTable(["When", "By", "Version", ""], history.map((change, index) => [
    formatDateTime(change.applied_at), change.applied_by ?? "the rule file", change.version,
    change.version === version
      ? !index && "✓ in force"
      : canEdit() && createButton("Roll back to this", () => rollBack(change.number)),
  ])));
