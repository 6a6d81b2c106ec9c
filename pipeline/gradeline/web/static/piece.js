// The detail view of one piece: regions or fields, reasons and corrections.

import { canEdit, getJson, sendJson, session } from "./api.js";
import {
  createButton, createPanel, createPlaceholder, createRow, createSelect, createTable, h,
  setChildren, showToast,
} from "./dom.js";
import { ValueEditor } from "./editing.js";
import { FaceStage } from "./face-stage.js";
import {
  formatClassName, formatDateTime, formatLot, formatName, formatNumber, formatPercent, formatPieceSize,
  formatReason, formatSize, renderStatusTag, renderVerdictTags,
} from "./format.js";
import { renderPlanPanel } from "./plan.js";
import { PaperView, createFieldInput, hasScans } from "./paper.js";

const ORIGINAL_VALUE = "\0";

/** Return `piece` without the marks on the regions that decide its grade. */
export const hideDecidingRegions = (piece) => ({
  ...piece,
  faces: piece.faces.map((face) => ({ ...face, regions: face.regions.map((region) => ({ ...region, is_deciding: false })) })),
});

/**
 * Show the piece with the number `n` in `element`. Its controls are created once, and updated.
 * With `draw` it starts a new box, and with `audit` it does not reveal the verdict.
 */
export async function showPiece(element, { n, draw, audit }, signal) {
  const path = `pieces/${Number(n)}`, updaters = [], unsavedNameGetters = [];
  let piece, lastRequest = Promise.resolve(), conflict;

  function update(currentPiece) {
    piece = audit ? hideDecidingRegions(currentPiece) : currentPiece;
    updaters.forEach((updater) => updater(piece));
  }

  update(await getJson(path, {}, signal));
  const listUnsavedNames = () => unsavedNameGetters.map((getName) => getName()).filter(Boolean);
  signal.addEventListener("abort", () => {
    if (listUnsavedNames().length) showToast(`Not saved in ${piece.piece_id}: ${listUnsavedNames().join(", ")}`, true);
  });
  addEventListener("beforeunload", (event) => {
    if (listUnsavedNames().length || element.querySelector("[data-state=saving], .value-editor [data-state=edited]")) event.preventDefault();
  }, { signal });

  async function sendCorrection(answer, conflictAtInput) {
    if (conflict !== conflictAtInput) throw conflict;  // it was entered on the stale revision too
    try {
      const response = await sendJson(`${path}/corrections`, { ...answer, revision: piece.revision });
      update(response.piece);
      if (response.warning) showToast(response.warning, true);
    } catch (error) {
      if (error.status === 409) {
        update(await getJson(path));
        conflict = error;
      }
      throw error;
    }
  }

  const view = {
    signal,
    startsDrawing: Boolean(draw),
    isAudit: Boolean(audit),
    /** Warn on leaving the page while `getName()` returns the name of an unsaved change. */
    trackUnsaved: (getName) => unsavedNameGetters.push(getName),
    /** Send the correction `answer`. Saves are queued, as each needs the last revision. */
    saveCorrection(answer) {
      const send = sendCorrection.bind(null, answer, conflict);
      return (lastRequest = lastRequest.then(send, send));
    },
    /** Call `updater(piece)` now and after each change. */
    subscribe(updater) {
      updaters.push(updater);
      updater(piece);
    },
    /** Return `container`, whose children are always `render(piece)`. */
    bindChildren(container, render) {
      view.subscribe((currentPiece) => setChildren(container, render(currentPiece)));
      return container;
    },
    /** Return an editor of `getValue(piece)`. */
    createEditor(control, kind, subject, getValue) {
      const editor = new ValueEditor(control, (value) =>
        view.saveCorrection({ kind, subject, value: value === ORIGINAL_VALUE ? null : value }));
      view.subscribe((currentPiece) => editor.setStoredValue(getValue(currentPiece)));
      view.trackUnsaved(() => editor.hasUnsavedValue && control.ariaLabel);
      return editor.element;
    },
  };
  setChildren(element, (piece.is_form ? renderForm : renderPiece)(piece, view));
}

const renderHeading = (view) =>
  view.bindChildren(h("div.heading"), (piece) => [
    createButton("← Back", () => history.back()), h("h1", piece.piece_id), !view.isAudit && renderVerdictTags(piece),
    piece.status === "review" && h("a.button.apart", { href: `#review?n=${piece.number}` }, "Review it")]);

const renderHistory = (view) =>
  view.bindChildren(h("div.contents"), (piece) =>
    [piece.corrections.length > 0 && renderCorrections(piece), renderRecord(piece)]);

function renderForm(piece, view) {
  const table = renderFieldTable(piece.fields, canEdit() && view, piece);
  const fields = piece.fields.length > 0 && h("section.panel.form-fields", table);
  let explanation;
  // A save resolves a reason, which must not move the controls below from under the pointer.
  view.subscribe(() => explanation?.style.setProperty("min-height", `${explanation.offsetHeight}px`));
  explanation = renderExplanation(piece, view);
  const panels = [explanation, piece.paper.template_pages.length > 0 && canEdit() && renderKeyIn(piece, view)];
  if (!hasScans(piece)) {
    const stage = fields || h("div.stage", createPlaceholder("The scan is gone, or has changed", piece.source));
    return [renderHeading(view), stage, h("aside", panels, renderHistory(view))];
  }
  const rows = new Map(piece.fields.map(({ name }, index) => [name, table.querySelector("tbody").rows[index]]));
  const paper = new PaperView(piece, (name) => (rows.get(name).querySelector("input, textarea") ?? rows.get(name)).focus());
  rows.forEach((row, name) => {
    row.tabIndex = canEdit() ? -1 : 0;
    row.addEventListener("focusin", () => paper.showField(name));
  });
  view.subscribe((currentPiece) => paper.update(currentPiece));
  return [renderHeading(view), h("div.stage", paper.element), h("aside", panels, fields, renderHistory(view))];
}

const getTemplateChoice = (piece) =>
  piece.corrections.findLast((correction) => correction.kind === "template")?.now ?? ORIGINAL_VALUE;

/** Render the choice of the template page that a failed scan is keyed in as. */
function renderKeyIn(piece, view) {
  const options = [[ORIGINAL_VALUE, "(leave it as failed)"], ...piece.paper.template_pages.map((name) => [name, name]),
    ["none", "Nothing: dismiss it"]];
  // Another template has other fields, and so other controls.
  view.subscribe((currentPiece) => currentPiece.template === piece.template || dispatchEvent(new Event("hashchange")));
  const select = createSelect({ "aria-label": "Key it in as" }, options);
  return createPanel("Key it in as", view.createEditor(select, "template", "", getTemplateChoice));
}

/** Return the regions of all faces of `piece`. */
export const listRegions = (piece) => piece.faces.flatMap((face) => face.regions);

function renderPiece(piece, view) {
  const rows = new Map(), table = createTable(["Counts as", "Size", "Sure", ""], []);
  const regionPanel = createPanel("Regions", table), stage = new FaceStage(view, (subject) => selectRegion(subject, false));
  function selectRegion(subject, closeUp) {
    stage.chooseRegion(subject, closeUp);
    rows.forEach((line, rowSubject) => line.classList.toggle("chosen", rowSubject === subject));
    rows.get(subject).scrollIntoView({ block: "nearest" });
  }
  // A row is never redrawn. That of a region that has gone is hidden.
  view.subscribe((currentPiece) => {
    const regions = listRegions(currentPiece), subjects = new Set(regions.map((region) => region.subject));
    for (const region of regions.filter(({ subject }) => !rows.has(subject))) {
      rows.set(region.subject, renderRegionRow(region, view, () => selectRegion(region.subject, true)));
      table.querySelector("tbody").append(rows.get(region.subject));
    }
    rows.forEach((row, subject) => (row.hidden = !subjects.has(subject)));
    regionPanel.hidden = !subjects.size;
  });
  if (view.startsDrawing && canEdit() && piece.faces.some((face) => face.is_editable)) stage.startDraft("");
  const planPanel = view.bindChildren(h("div.contents"), ({ plan }) => plan && renderPlanPanel(plan));
  return [renderHeading(view), stage.element,
    h("aside", view.isAudit ? regionPanel : [renderExplanation(piece, view), planPanel, regionPanel, renderHistory(view)])];
}

/** Render a select of `options`, which also offers the first reading while `isCorrected(piece)`. */
function renderSelect(view, name, options, isCorrected) {
  const select = createSelect({ "aria-label": name }, [...options, [ORIGINAL_VALUE, "(as first read)"]]);
  view.subscribe((piece) => (select.lastChild.hidden = select.lastChild.disabled = !isCorrected(piece)));
  return select;
}

function renderRegionRow(initialRegion, view, onclick) {
  const { subject, counts_as } = initialRegion;
  const getRegion = (piece) => listRegions(piece).find((region) => region.subject === subject) ?? initialRegion;
  const options = [...new Set([counts_as, ...session.about.classes, "sound"])]
    .map((label) => [label, formatClassName(label)]);
  const name = canEdit()
    ? view.createEditor(renderSelect(view, subject, options, (piece) => getRegion(piece).is_corrected),
      "region", subject, (piece) => getRegion(piece).counts_as)
    : formatClassName(counts_as);
  const bindCell = (render) => view.bindChildren(h("span"), (piece) => render(getRegion(piece)));
  const note = bindCell((region) => {
    const isFaint = region.counts_as === "sound" && !region.is_corrected;
    return [region.is_deciding && "▲ decides", region.is_corrected && "✎",
      isFaint && `${formatClassName(region.label)}?`].filter(Boolean).join(" ");
  });
  const confidence = bindCell((region) => !region.is_corrected && formatPercent(region.confidence));
  const onkeydown = (event) => event.key === "Enter" && onclick();
  const size = bindCell((region) => formatSize(region.across_mm, region.along_mm));
  return createRow([name, size, confidence, note],
    { class: "opens", tabindex: 0, onclick, onkeydown });
}

/** Render the reasons for the verdict of `piece`. */
export const renderReasonList = (piece) =>
  h("ul.reasons", piece.reasons.map((reason) => h("li", formatReason(piece, reason))));

function renderExplanation(initialPiece, view) {
  const hasManualGrade = (piece) => piece.corrections.findLast((correction) => correction.kind === "grade")?.now;
  const grades = session.about.grades.map((grade) => [grade, grade]);
  return h("section.panel",
    view.bindChildren(h("div.contents"), (piece) => [
      h("h2", piece.grade ? `Why grade ${piece.grade}` : "Why"),
      piece.reasons.length
        ? renderReasonList(piece)
        : h("p", piece.grade ? "It is within every limit that was assessed." : "Nothing is in doubt."),
      piece.faces.some((face) => face.regions.some((region) => region.is_deciding)) && h("p.dim",
        "Unless a reason names its measure, a defect's size is the mean of its sizes across and along the grain."),
      piece.not_assessed.length > 0 && h("p.dim", `Not assessed: ${formatName(piece.not_assessed.join(", "))}.`),
    ]),
    initialPiece.grade && canEdit() && h("div.inline", h("span.dim", "Set the grade by hand"),
      view.createEditor(renderSelect(view, "Grade", grades, hasManualGrade), "grade", "", (piece) => piece.grade)));
}

function renderFieldStatus(field, form) {
  // A typed value that violates a rule has the status `ok`, and a reason in its form.
  const isViolating = form?.status === "review" && form.reasons.some((reason) => reason.startsWith(`${field.name}: `));
  return [renderStatusTag(isViolating ? "review" : field.status),
    field.is_corrected ? " ✎" : h("span.dim", ` ${formatPercent(field.confidence)}`)];
}

/** Render `fields`, with their crops unless `form` has scans. With a `view`, values are editable. */
export function renderFieldTable(fields, view, form) {
  const hasCrops = !(form && hasScans(form)) && fields.some((field) => field.picture);
  return createTable(["Field", "Value", "Status", ...(hasCrops ? ["On the paper"] : [])], fields.map((field, index) => {
    const getField = (piece) => (piece.template === form.template ? piece.fields[index] : field);
    return [
      field.name,
      view
        ? view.createEditor(createFieldInput(form, field), "field", field.name, (piece) => getField(piece).value)
        : h("b", field.value),
      view ? view.bindChildren(h("span"), (piece) => renderFieldStatus(getField(piece), piece)) : renderFieldStatus(field, form),
      ...(hasCrops ? [field.picture && h("img.crop", { src: field.picture, alt: `${field.name} as scanned` })] : []),
    ];
  }));
}

function renderCorrections(piece) {
  const formatValue = (correction, value) =>
    value == null ? "as first read" : correction.kind === "region" ? formatClassName(value) : value || "(empty)";
  return createPanel("Corrections",
    h("p", "First verdict: ", renderVerdictTags(piece.original)),
    h("ul.reasons", piece.corrections.map((correction) => h("li",
      `${{ grade: "Verdict", template: "Template" }[correction.kind] ?? correction.subject}: `,
      `${formatValue(correction, correction.was)} → ${formatValue(correction, correction.now)}`,
      correction.region && `, ${formatSize(correction.region.across_mm, correction.region.along_mm)}`,
      h("div.dim", `${correction.by}, ${formatDateTime(correction.at)}`)))));
}

function renderRecord(piece) {
  const entries = Object.entries({
    Size: formatPieceSize(piece), Value: piece.value != null && formatNumber(piece.value, 2),
    Template: piece.template, Time: formatDateTime(piece.graded_at), "Sent to": piece.sorter_grade,
    Lot: piece.lot && formatLot(piece.lot), Source: piece.source, Rules: piece.rules, Model: piece.model,
  }).filter(([, value]) => value);
  return createPanel("Record", h("dl", entries.map(([name, value]) => [h("dt", name), h("dd", value)])));
}
