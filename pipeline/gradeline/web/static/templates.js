// The template editor: fields on the blank page, their rules, sums, and a preview on sample scans.

import { canEdit, getJson, sendJson, session } from "./api.js";
import { addKeyHandler, createButton, createPanel, createSelect, h, setChildren, showToast } from "./dom.js";
import { formatPercent, renderStatusTag } from "./format.js";
import { TemplateCanvas, clampBounds, offsetBounds } from "./template-canvas.js";
import { ControlSet, formatType } from "./template-controls.js";
import { TemplateDraft, setBounds } from "./template-draft.js";

const PREVIEW_DELAY_MS = 350;
const MAX_SAMPLE_BYTES = 30e6;
const ROW_ASPECT_RATIO = 3;  // a grid that is drawn wider than this starts as one row of options
const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const drafts = new Map();  // by template number, kept across navigation
const sampleKeys = new Map();  // likewise
let draftAuthor;

addEventListener("beforeunload", (event) => [...drafts.values()].some((draft) => draft.isEdited) && event.preventDefault());

/** Show the editor for the template number `t` in `element`. */
export async function showTemplates(element, { t = 1 }, signal) {
  if (draftAuthor !== session.visitor.name) [drafts, sampleKeys].forEach((map) => map.clear());
  draftAuthor = session.visitor.name;
  const all = await getJson("templates", {}, signal), saved = all[t - 1] ?? all[0], kept = drafts.get(saved.number);
  new TemplateEditor(element, all, kept?.isEdited ? kept : new TemplateDraft(saved), signal);
}

class TemplateEditor {
  tool = null;  // "field" or "grid" while the next drag draws one
  #page = 1;
  #selected;
  #canvas;
  #fieldControls;
  #sumControls;
  #preview = { problems: [], pages: [] };
  #previewState = "";  // "pending" while `#preview` is of an earlier draft, or an error message
  #previewTimer;
  #isPreviewRunning = false;
  #parts = {
    stage: h("div.stage"), form: h("fieldset"), sums: h("fieldset"), list: h("div.field-list"),
    reading: h("div.sample-reading"), problems: h("div.problems", { role: "alert" }), state: h("span.dim.apart"),
    notice: h("p.alarm", { role: "alert", hidden: true }), sampleState: h("p.dim", { "aria-live": "polite" }),
  };

  constructor(element, all, draft, signal) {
    Object.assign(this, { element, signal });
    const { saved } = draft, parts = this.#parts;
    const createTool = (tool) => createButton(`Draw a ${tool}`, () => this.#setTool(this.tool === tool ? null : tool));
    this.buttons = {
      field: createTool("field"), grid: createTool("grid"), undo: createButton("Undo", () => this.#undo()),
      discard: createButton("Discard", async () => this.#setDraft(new TemplateDraft(await this.#fetchLatest()))),
      save: createButton("Save", () => this.#save(), { class: "primary" }),
    };
    const { field, grid, undo, discard, save } = this.buttons;
    const fileInput = h("input", { type: "file", multiple: true, hidden: true, onchange: () => this.#uploadSamples(fileInput) });
    this.pageSelect = createSelect({ "aria-label": "Page", onchange: () => this.#showPage(Number(this.pageSelect.value)) },
      saved.pages.map((_, index) => [index + 1, `Page ${index + 1}`]));
    const onchange = (event) => (location.hash = `templates?t=${event.target.value}`);
    parts.form.disabled = parts.sums.disabled = !canEdit();
    setChildren(element,
      h("div.heading",
        all.length > 1
          ? createSelect({ "aria-label": "Template", onchange }, all.map((item) => [item.number, item.name]), saved.number)
          : h("h1", saved.name),
        saved.pages.length > 1 && this.pageSelect,
        canEdit() && [field, grid, createButton("Try on a scan…", () => fileInput.click()), fileInput, parts.state, undo, discard, save],
        parts.notice),
      parts.stage,
      h("aside", h("section.panel", parts.form, h("div.outcome", parts.problems, parts.reading)),
        createPanel("Fields on this page", parts.sampleState, parts.list), createPanel("Sums", parts.sums)));
    addKeyHandler(signal, (key, event) => this.#handleKey(key, event));
    this.#setDraft(draft);
  }

  /** Run `edit` on the draft, and show the outcome. Edits with the same `undoKey` are undone together. */
  change(edit, undoKey) {
    this.draft.checkpoint(undoKey);
    edit();
    this.#schedulePreview();
  }

  /** As `change`, for an `edit` that adds or removes a sum. */
  changeSums(edit) {
    this.change(edit);
    this.#renderSums();
    if (this.draft.sums.at(-1)?.length === 0) [...this.#parts.sums.querySelectorAll("input")].at(-1).focus();
  }

  selectField(field) {
    if (field && field === this.#selected) return;
    document.activeElement.blur();  // commits a number that is being typed
    this.#selected = field;
    this.#fieldControls = new ControlSet(this);
    const hint = h("p.dim", "Drag a field to move it, or a dot to resize it or its cells. Arrow keys move it; with Shift they stretch it.");
    setChildren(this.#parts.form, field ? this.#fieldControls.renderField(field) : hint);
    this.#parts.form.closest("aside").scrollTop = 0;
    this.#update();
  }

  /** Add a field of the current tool's kind at `bounds`. */
  drawField(bounds) {
    const isRow = bounds[2] > ROW_ASPECT_RATIO * bounds[3];
    const [stem, type, options] = this.tool === "field" ? ["text", "mixed", {}]
      : isRow ? ["choice", "choose_one", { columns: 4 }] : ["grid", "bubbles", { rows: 10, columns: 3 }];
    this.tool = null;
    this.#addField(stem, { type, page: this.#page, bounds, options: { box: bounds, ...options } });
  }

  duplicateField() {
    const copy = structuredClone(this.#selected), size = this.draft.saved.pages[copy.page - 1];
    setBounds(copy, clampBounds(offsetBounds(copy.bounds, [0, Math.round(1.25 * copy.bounds[3])], false), size));
    this.#addField(copy.name.replace(/\d+$/, ""), copy);
  }

  removeField() {
    const field = this.#selected;
    let removedSums;
    this.selectField();
    this.change(() => (removedSums = this.draft.removeField(field)));
    this.#renderSums();
    if (removedSums.length) showToast(`Also removed: ${removedSums.join("; ")}`);
  }

  #addField(stem, values) {
    let field;
    this.change(() => (field = this.draft.addField(stem, values)));
    this.selectField(field);
    this.#parts.form.elements.name.select();
  }

  #setTool(tool) {
    this.tool = tool;
    this.#update();
  }

  #handleKey(key, event) {
    const field = this.#selected, step = ARROW_STEPS[key];
    if (key === "Escape") this.#setTool(null);
    if (!field || !canEdit()) return false;
    if (key === "Delete") this.removeField();
    const size = this.#canvas.size;
    if (step) this.change(() => setBounds(field, clampBounds(offsetBounds(field.bounds, step, event.shiftKey), size)), field);
    return step;
  }

  #undo() {
    const index = this.draft.fields.indexOf(this.#selected);
    this.draft.undo();
    this.#setDraft(this.draft, this.draft.fields[index]?.name);
  }

  #setDraft(draft, selectedName = this.#selected?.name, notice = "") {
    drafts.set(draft.saved.number, (this.draft = draft));
    setChildren(this.#parts.notice, h("strong", "⚠ Not saved"), notice).hidden = !notice;
    this.#preview.problems = [];
    this.#showPage(this.#page, draft.fields.find(({ name, page }) => name === selectedName && page === this.#page));
    this.#renderSums();
    this.#schedulePreview();
  }

  #showPage(page, field) {
    if (page !== this.#page || !this.#canvas) {
      this.#canvas = new TemplateCanvas(this, this.draft.saved.pages[page - 1]);
      setChildren(this.#parts.stage, this.#canvas.element);
    }
    this.pageSelect.value = this.#page = page;
    this.selectField(field);
    if (field) this.#canvas.reveal(field);
  }

  #renderSums() {
    this.#sumControls = new ControlSet(this);
    setChildren(this.#parts.sums, this.#sumControls.renderSums());
    this.#update();
  }

  /** Show the draft and its preview. No control that can have the focus is replaced. */
  #update() {
    const { draft, buttons } = this, parts = this.#parts, { problems, pages } = this.#preview, { isEdited } = draft;
    const sample = pages.find((page) => page.template_page === this.#page);
    const getReading = ({ name }) => (sample && Object.hasOwn(sample.fields, name.trim()) ? sample.fields[name.trim()] : null);
    const isInvalid = (field) => problems.some((problem) => problem.field === field);
    const fields = draft.fields.filter((field) => field.page === this.#page);
    this.#canvas.update(sample?.picture ?? `api/templates/${draft.saved.number}/pages/${this.#page}`, fields.map((field) => ({
      field, cells: draft.getCells(field), caption: field.name, hasEvenCells: !draft.getOption(field, "boxes").length,
      classes: [field === this.#selected && "chosen", isInvalid(field) && "invalid"].filter(Boolean),
    })));
    updateButtons(parts.list, fields.map((field) => ({
      onclick: () => this.#showPage(field.page, field), ariaPressed: String(field === this.#selected),
      content: [h("span", isInvalid(field) && "✕ ", field.name), renderValue(getReading(field)) ?? h("span.dim", formatType(field.type))],
    })));
    updateButtons(parts.problems, problems.map(({ message, field, sum }) => ({
      content: `✕ ${sum === null ? "" : `Sum ${sum + 1}: `}${message}`,
      onclick: () => (field ? this.#showPage(field.page, field) : parts.sums.querySelectorAll("input")[sum]?.focus()),
    })));
    setChildren(parts.reading, this.#selected && renderReading(getReading(this.#selected)));
    setChildren(parts.sampleState, this.#describeSamples(sample));
    setChildren(parts.state, isEdited ? "Not saved yet" : "Saved");
    this.element.ariaBusy = String(this.#previewState === "pending");
    for (const tool of ["field", "grid"]) buttons[tool].ariaPressed = String(this.tool === tool);
    buttons.save.disabled = buttons.discard.disabled = !isEdited;
    buttons.undo.disabled = !draft.canUndo;
    [this.#fieldControls, this.#sumControls].forEach((controls) => controls?.update());
  }

  #describeSamples(sample) {
    const { problems, pages } = this.#preview;
    if (this.#previewState && this.#previewState !== "pending") return `✕ No preview: ${this.#previewState}`;
    if (!sampleKeys.has(this.draft.saved.number)) return "";
    if (this.#previewState) return "Reading the scan…";
    if (problems.length) return "The scan is read again once the template is valid.";
    const failures = pages.filter((page) => !page.picture).map(({ source, reasons }) => `✕ ${source}: ${reasons[0]}.`);
    return [sample ? [`As read in ${sample.source}`, ...sample.reasons].join(": ") : "No scan shows this page.", ...failures].join(" ");
  }

  #schedulePreview() {
    clearTimeout(this.#previewTimer);
    if (canEdit()) {
      this.#previewState = "pending";
      this.#previewTimer = setTimeout(() => this.#runPreview(), PREVIEW_DELAY_MS);
    }
    this.#update();
  }

  /** Request a preview, one at a time, and again if the draft has changed meanwhile. */
  async #runPreview() {
    if (this.#isPreviewRunning || this.signal.aborted) return;
    this.#isPreviewRunning = true;
    const { draft } = this, { number } = draft.saved, timer = this.#previewTimer, fields = [...draft.fields];
    let preview, error;
    try {
      preview = await sendJson(`templates/${number}/preview`, { ...draft.request, samples: sampleKeys.get(number) });
    } catch (reason) {
      error = reason;
    }
    this.#isPreviewRunning = false;
    if (timer !== this.#previewTimer) return this.#schedulePreview();
    if (error?.status === 409) return this.#rebase();
    if (error?.status === 404) sampleKeys.delete(number);
    const problems = (preview?.problems ?? []).map((problem) => ({ ...problem, field: fields[problem.field] }));
    // The scan stays in view while the draft is invalid, but its readings do not.
    const pages = problems.length ? this.#preview.pages.map((page) => ({ ...page, fields: {} })) : preview?.pages ?? [];
    [this.#preview, this.#previewState] = [{ problems, pages }, error?.message ?? ""];
    this.#update();
  }

  async #uploadSamples(input) {
    const files = [...input.files], keys = [];
    input.value = "";
    for (const file of files) {
      if (file.size > MAX_SAMPLE_BYTES) return showToast(`${file.name} is over ${MAX_SAMPLE_BYTES / 1e6} MB`, true);
      keys.push((await sendJson("templates/samples", { name: file.name, content: await readBase64(file) })).key);
    }
    if (keys.length) sampleKeys.set(this.draft.saved.number, keys);
    this.#schedulePreview();
  }

  async #fetchLatest() {
    return (await getJson("templates", {}, this.signal))[this.draft.saved.number - 1];
  }

  /** Move the edits onto the revision that another editor has saved, and say what that changed. */
  async #rebase() {
    const latest = await this.#fetchLatest(), { draft, changes } = this.draft.rebase(latest);
    const notice = `Another editor has changed ${changes.join(", ") || "the template"}. Your edits are now on top of theirs: check them, and save.`;
    this.#setDraft(draft, undefined, draft.isEdited && notice);
  }

  async #save() {
    this.element.inert = true;  // an edit during the request would be lost
    clearTimeout(this.#previewTimer);
    this.#previewTimer = null;
    try {
      this.#setDraft(new TemplateDraft(await sendJson(`templates/${this.draft.saved.number}`, this.draft.request, "PUT")));
      showToast("Saved");
    } catch (error) {
      if (error.status === 409) return await this.#rebase();
      this.#schedulePreview();
      showToast(`Not saved: ${error.message}`, true);
    } finally {
      this.element.inert = false;
    }
  }
}

/** Give `container` a button for each of `items`. Existing ones are reused, and keep the focus. */
function updateButtons(container, items) {
  while (container.children.length > items.length) container.lastChild.remove();
  items.forEach(({ content, ...properties }, index) =>
    setChildren(Object.assign(container.children[index] ?? container.appendChild(createButton()), properties), content));
}

const renderValue = (reading) =>
  reading && h("span.tags", h("b", reading.value || "(empty)"), renderStatusTag(reading.status));

const renderReading = (reading) =>
  reading && [h("p", "Reads as ", renderValue(reading), h("span.dim", ` ${formatPercent(reading.confidence)}`)),
    reading.reasons && h("ul.reasons", reading.reasons.map((reason) => h("li", reason)))];

const readBase64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(",").at(-1));
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});
