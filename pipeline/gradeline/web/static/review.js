// The review queue, answered by keyboard one question at a time.

import { canEdit, getJson, sendJson, session } from "./api.js";
import {
  addKeyHandler, createButton, createPlaceholder, createSelect, h, setChildren, showToast,
} from "./dom.js";
import { InputGuard, TypeAheadBuffer } from "./editing.js";
import { FaceView, renderFace, renderPlainImage } from "./face.js";
import { PaperView, createFieldInput, hasScans } from "./paper.js";
import { hideDecidingRegions, listRegions, renderReasonList } from "./piece.js";
import {
  formatClassName, formatNumber, formatPercent, formatSize, renderGradeTag, renderPieceLink,
  renderVerdictTags,
} from "./format.js";

const MAX_SHORTCUT_COUNT = 9;
// Identifies this tab to the server, which gives each one a different piece.
const EDITOR_ID = (sessionStorage.editorId ??= crypto.getRandomValues(new Uint32Array(2)).join("-"));

/** Show the review queue in `element`, from the piece number `n` if it is given, or only its `audits`. */
export async function showReview(element, { n, audits }, signal) {
  const undoStack = [];  // [piece number, correction], oldest first
  const guard = new InputGuard(element), notice = h("p.alarm", { role: "alert", hidden: true });
  const getInput = () => element.querySelector("input, textarea"), typeAhead = new TypeAheadBuffer(getInput, signal);
  let currentCase, questionIndex;

  function show(nextCase, index = 0) {
    [currentCase, questionIndex] = [nextCase, index];
    const question = currentCase.questions[questionIndex];
    setChildren(element, renderHeading(currentCase, [notice, typeAhead.lockNotice]),
      question ? renderQuestion(currentCase, question, actions) : renderEnd(currentCase, actions));
    getInput()?.select();
  }
  const showNotice = (title, text) => (setChildren(notice, h("strong", title), text).hidden = !text);
  const next = async () =>
    show(await getJson("review", { after: currentCase?.piece?.number, editor: EDITOR_ID, only_audits: audits }, signal));
  const showOrAdvance = (nextCase, index) =>
    nextCase.questions[index] ? show(nextCase, index) : next();

  /** Return the case after the correction `body`, or null after showing why it was not saved. */
  async function sendCorrection(number, body, onConflict) {
    try {
      const nextCase = await sendJson(`pieces/${number}/corrections`, body);
      showNotice("⚠ Check", nextCase.warning);
      return nextCase;
    } catch (error) {
      showNotice("✕ Not saved", error.message);
      if (error.status === 409) await onConflict();
      return null;
    }
  }

  const sendAnswer = typeAhead.bufferDuring(async (value) => {
    const { number, piece_id, revision } = currentCase.piece;
    const { kind, subject } = currentCase.questions[questionIndex];
    const nextCase = await sendCorrection(number, { kind, subject, value, revision }, async () => {
      notice.append(h("a.apart", { href: `#piece?n=${number}` }, "Open it"));
      await showOrAdvance(await getJson(`review/${number}`, {}, signal), 0);
    });
    if (!nextCase) return;
    undoStack.push([number, nextCase.piece.corrections.at(-1)]);
    if (nextCase.piece.status === "ok") showToast(`${piece_id}: ${nextCase.piece.grade ?? "accepted"}`);
    const skipped = new Set(currentCase.questions.slice(0, questionIndex).map((item) => item.subject));
    await showOrAdvance(nextCase, nextCase.questions.findIndex((item) => !skipped.has(item.subject)));
  });
  const guardNavigation = (action) => guard.guardAction(typeAhead.bufferDuring(action));

  const actions = {
    answer: guard.guardAnswer(sendAnswer),
    answerTyped: guard.guardAction(sendAnswer),  // a typed value is not half of a double press
    skip: guardNavigation(async () => {
      showNotice();
      await (currentCase.piece ? showOrAdvance(currentCase, questionIndex + 1) : next());
    }),
    undo: guardNavigation(async () => {
      if (!undoStack.length) return showToast("There is nothing to take back", true);
      const [number, { kind, subject, at }] = undoStack.at(-1);
      const nextCase = await sendCorrection(number, { kind, subject, value: null, undoes: at }, () => undoStack.pop());
      if (!nextCase) return;
      undoStack.pop();
      await showOrAdvance(nextCase, Math.max(nextCase.questions.findIndex((item) => item.subject === subject), 0));
    }),
  };

  // If this request fails, the lease expires.
  const releaseLease = () => canEdit() && sendJson(`review/leases/${EDITOR_ID}`, {}, "DELETE").catch(() => {});
  signal.addEventListener("abort", () => session.about && releaseLease());
  addKeyHandler(signal, (key, event) => {
    const choices = currentCase?.questions[questionIndex]?.choices ?? [];
    const choice = choices[key === "Enter" && !currentCase?.is_audit ? 0 : key - 1];
    if (event.repeat) return false;
    if (choice && canEdit()) return actions.answer(choice.value);
    if (key === "d") return element.querySelector(".draw-link")?.click() ?? true;
    if (key === "o") return element.querySelector("select")?.focus() ?? true;
    return { ArrowRight: actions.skip, PageDown: actions.skip, s: actions.skip,
      u: actions.undo, PageUp: actions.undo }[key]?.();
  });
  const requestedCase = n && (await getJson(`review/${Number(n)}`, {}, signal));
  await (requestedCase ? showOrAdvance(requestedCase, 0) : next());
}

const renderHeading = ({ piece, waiting, audits, is_audit }, notices) =>
  h("div.heading", h("h1", `${formatNumber(waiting)} in review`, audits > 0 && `, ${formatNumber(audits)} to audit`),
    piece && [renderPieceLink(piece), !is_audit && renderVerdictTags(piece)],
    h("a.button.apart", { href: "api/training-set.zip", onclick: exportTrainingSet }, "Export training set"),
    notices);

/** Check for errors first, so that one is shown as a message and not downloaded as a file. */
async function exportTrainingSet(event) {
  const { href } = event.currentTarget;
  event.preventDefault();
  await getJson("training-set");
  h("a", { href, download: true }).click();
}

const renderShortcutButton = (key, content, onclick, attributes) =>
  createButton([h("kbd", key), content], onclick, attributes);

const renderEnd = ({ waiting, audits, failed }, actions) =>
  h("div.ending",
    waiting || audits
      ? createPlaceholder("That was the last one", "The others were skipped, are new, or are with another editor.")
      : createPlaceholder(failed ? "Nothing is in review" : "✓ Nothing is in doubt"),
    failed > 0 && h("p.alarm", h("strong", `✕ ${formatNumber(failed)} failed`),
      h("a", { href: "#history?status=failed" }, "Show what has no result")),
    h("div.actions", renderShortcutButton("→", waiting ? "Start again" : "Look again", actions.skip),
      canEdit() && renderShortcutButton("U", "Undo", actions.undo)));

function renderQuestion({ piece, is_audit }, question, actions) {
  const render = is_audit ? renderAuditQuestion : QUESTION_RENDERERS[question.kind];
  const { images, title, controls } = render(piece, question, actions);
  const [skipKey, undoKey] = question.kind === "field" ? ["PgDn", "PgUp"] : ["→", "U"];
  return [
    h("div.stage", images),
    h("aside.panel", h("h2.question", title),
      h("fieldset", { disabled: !canEdit() }, controls),
      !canEdit() && h("p.dim", "Only an editor can correct."),
      h("div.actions", renderShortcutButton(skipKey, "Skip", actions.skip),
        canEdit() && renderShortcutButton(undoKey, "Undo", actions.undo),
        canEdit() && piece.faces.some((face) => face.is_editable) && renderDrawLink(piece, is_audit)),
      question.kind !== "field" && !is_audit && renderReasonList(piece)),
  ];
}

/** The history entry gets the piece's number first, so that Back returns to this piece. */
const renderDrawLink = ({ number }, isAudit) =>
  h("a.button.draw-link", {
    href: `#piece?n=${number}&draw=1${isAudit ? "&audit=1" : ""}`,
    onclick: () => history.replaceState(null, "", `#review?n=${number}${location.hash.includes("audits=") ? "&audits=1" : ""}`),
  }, h("kbd", "D"), "Draw a defect");

const renderChoices = (question, actions, name, hasDefault = true) =>
  question.choices.map((choice, index) =>
    renderShortcutButton(index < MAX_SHORTCUT_COUNT ? `${index + 1}${index || !hasDefault ? "" : " ⏎"}` : "", [
      h("b", name(choice.value)), h("span.dim", choice.chance == null ? "" : formatPercent(choice.chance)),
      choice.grade && h("span", "→ ", renderGradeTag(choice.grade)),
    ], () => actions.answer(choice.value), { class: "choice" }));

function renderRegionQuestion(piece, question, actions) {
  const isAsked = (region) => region.subject === question.subject;
  const face = piece.faces.find((item) => item.regions.some(isAsked)), region = face.regions.find(isAsked);
  const offered = question.choices.map((choice) => choice.value);
  const others = session.about.classes.filter((name) => !offered.includes(name));
  const other = createSelect({ "aria-label": "Another class" },
    [["", "Another class…"], ...others.map((name) => [name, formatClassName(name)])]);
  const submitOther = () => other.value && actions.answer(other.value);
  other.addEventListener("keydown", (event) => {
    if (event.key === "Escape") other.blur();
    if (event.key === "Enter") submitOther() && event.preventDefault();
  });
  return {
    images: [
      new FaceView(face, { zooms: true, labels: false }).choose(region, true).element,
      renderPlainImage(face) || new FaceView(face, { labels: false }).choose(region, false).element,
    ],
    title: `What is this? ${formatSize(region.across_mm, region.along_mm)}`,
    controls: [renderChoices(question, actions, formatClassName),
      h("div.other", h("kbd", "O"), other, createButton("Set", submitOther))],
  };
}

let paperView;

/** Return the view of the scans of `piece`, if it has any. It keeps its zoom between questions. */
function getPaperView(piece) {
  if (!hasScans(piece)) return null;
  const getKey = (form) => JSON.stringify([form?.number, form?.paper]);
  if (getKey(paperView?.piece) !== getKey(piece)) paperView = new PaperView(piece);
  paperView.update(piece);
  return paperView;
}

const renderGradeQuestion = (piece, question, actions) => ({
  images: piece.faces.length
    ? piece.faces.map((face) => renderFace(face, { zooms: true }))
    : getPaperView(piece)?.showField().element ?? createPlaceholder(piece.template, piece.source),
  title: piece.grade ? "Which grade is this piece?" : "Accept this form as it is?",
  controls: renderChoices(question, actions, (value) => (piece.grade ? renderGradeTag(value) : "Accept")),
});

/** The line's verdict is not shown, and there is no default, so that it does not bias the answer. */
const renderAuditQuestion = (piece, question, actions) => ({
  images: hideDecidingRegions(piece).faces.map((face) => renderFace(face, { zooms: true })),
  title: "Audit: which grade is this piece?",
  controls: [renderChoices(question, actions, renderGradeTag, false),
    h("p.dim", "It was picked at random, and is sorted already. Look for defects that have no box too."),
    h("ul.reasons", listRegions(piece).filter((region) => region.counts_as !== "sound").map((region) =>
      h("li", `${formatClassName(region.counts_as)}, ${formatSize(region.across_mm, region.along_mm)}`)))],
});

function renderFieldQuestion(piece, question, actions) {
  const field = piece.fields.find((item) => item.name === question.subject), { choices } = question;
  let selected = 0, submit = actions.answer;
  const input = createFieldInput(piece, field, {
    class: "reading", spellcheck: "false", oninput: () => (submit = actions.answerTyped),
    onkeydown(event) {
      const isLineKey = event.key === "Enter" ? event.shiftKey : event.key.startsWith("Arrow") && input.value.includes("\n");
      if (isLineKey) return;
      const step = { ArrowDown: 1, ArrowUp: choices.length - 1 }[event.key];
      const action = { Enter: () => submit(input.value),
        PageDown: actions.skip, PageUp: actions.undo }[event.key];
      if (step !== undefined) input.value = choices[(selected = (selected + step) % choices.length)].value;
      else if (!action) return;
      else if (!event.repeat) action();
      event.preventDefault();
    },
  });
  const images = [
    field.picture && h("figure.face.paper", h("img", { src: field.picture, alt: `${field.name} as scanned` })),
    getPaperView(piece)?.showField(field.name).element,
  ];
  return {
    images: images.some(Boolean) ? images : createPlaceholder("Its picture is not kept", piece.source),
    title: field.name,
    controls: [
      input,
      renderShortcutButton("⏎", h("b", "Accept"), () => actions.answer(input.value), { class: "choice" }),
      choices.slice(1).map(({ value, chance }) => renderShortcutButton("↓", [
        h("b", value || "(empty)"),
        h("span.dim", chance == null ? value === field.suggestion && "suggested" : formatPercent(chance)),
      ], () => actions.answer(value), { class: "choice" })),
      h("ul.reasons", h("li", `Read as “${field.value}”, ${formatPercent(field.confidence)} sure`),
        field.reasons.map((reason) => h("li", reason))),
    ],
  };
}

const QUESTION_RENDERERS = { region: renderRegionQuestion, grade: renderGradeQuestion, field: renderFieldQuestion };
