// The unsaved state of a template: its fields' geometry, its sums, undo, and merging.

const TERM_SEPARATOR = /(\s*[+=]\s*|\s+-\s+)/;
const MAX_UNDO_COUNT = 100;

const round = (number) => Math.round(10 * number) / 10;
const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const toEditable = ({ saved_name, name, type, page, bounds, options }) =>
  structuredClone({ saved_name, name, type, page, bounds, options });

/** A template from /api/templates, with the edits that were made on that revision. */
export class TemplateDraft {
  #undoStack = [];
  #lastChangeKey;

  constructor(saved) {
    this.saved = saved;
    this.fields = saved.fields.map(toEditable);
    this.sums = saved.sums.map((text) => this.parseSum(text));
  }

  /** The body of a request to preview or save it. */
  get request() {
    return { revision: this.saved.revision, fields: this.fields, sums: this.sums.map(formatSum) };
  }

  get isEdited() {
    return !isEqual(this.request, new TemplateDraft(this.saved).request);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Split `text` into parts. A field is the object itself, so that the sum follows a rename. */
  parseSum(text) {
    return text.trim().split(TERM_SEPARATOR).map((part) => this.fields.find(({ name }) => name === part) ?? part);
  }

  /** Call it before a change. Consecutive changes with the same `key` are undone together. */
  checkpoint(key) {
    if (key === undefined || key !== this.#lastChangeKey) {
      this.#undoStack = [...this.#undoStack.slice(-MAX_UNDO_COUNT), structuredClone([this.fields, this.sums])];
    }
    this.#lastChangeKey = key;
  }

  undo() {
    [this.fields, this.sums] = this.#undoStack.pop();
    this.#lastChangeKey = undefined;
  }

  /** Append a field with `values`, named `stem` and the lowest unused number, and return it. */
  addField(stem, values) {
    let number = 1;
    while (this.fields.some(({ name }) => name === stem + number)) number += 1;
    this.fields.push(toEditable({ ...values, saved_name: null, name: stem + number }));
    return this.fields.at(-1);
  }

  /** Remove `field` and each sum that has it as a term. Returns the texts of those sums. */
  removeField(field) {
    const removedSums = this.sums.filter((parts) => parts.includes(field));
    this.fields = this.fields.filter((other) => other !== field);
    this.sums = this.sums.filter((parts) => !removedSums.includes(parts));
    return removedSums.map(formatSum);
  }

  /** Return the value of `key` in `field`, or its default if it is unset or does not apply. */
  getOption(field, key) {
    return (this.isApplicable(field, key) ? field.options[key] : undefined) ?? this.#describeKey(key).default;
  }

  /** Return whether a save would keep `key` in `field`. */
  isApplicable(field, key) {
    const isRetyped = this.saved.fields.find(({ name }) => name === field.saved_name)?.type !== field.type;
    return this.#describeKey(key).types.includes(field.type) || (!isRetyped && key in field.options);
  }

  #describeKey(key) {
    return this.saved.keys.find((item) => item.key === key);
  }

  /** Return the x, y, width and height of each cell of `field`, row by row. */
  getCells(field) {
    const [boxes, cell, ...counts] = ["boxes", "cell", "columns", "rows"].map((key) => this.getOption(field, key));
    if (boxes.length) return boxes;
    const [columns, rows] = counts.map((count) => Math.min(Math.max(Math.floor(count), 1), 200));
    const [x, y, width, height] = field.bounds, size = cell ?? [width / columns, height / rows];
    return Array.from({ length: rows * columns }, (_, index) => [
      x + ((index % columns) * (width - size[0])) / (columns - 1 || 1),
      y + (Math.floor(index / columns) * (height - size[1])) / (rows - 1 || 1), ...size]);
  }

  /** Return the number of options in each question of `field`, which its labels must match. */
  countOptions(field) {
    const cellCount = this.getCells(field).length, columns = this.getOption(field, "columns");
    if (field.type !== "bubbles") return cellCount;
    return this.getOption(field, "answers") === "rows" ? columns : cellCount / columns;
  }

  /** Give `field` the type `type`, and adapt what would not fit it. */
  setType(field, type) {
    const { options } = field, [columns, rows] = countDistinctStarts(this.getCells(field));
    const saved = this.saved.fields.find(({ name }) => name === field.saved_name);
    field.type = type;
    for (const key of saved?.type === type ? Object.keys(options) : []) {
      if (!(key in saved.options) && !this.#describeKey(key).types.includes(type)) delete options[key];
    }
    if (options.boxes && rows > 1 && this.isApplicable(field, "boxes") && !this.isApplicable(field, "rows")) this.spaceEvenly(field, [columns, rows]);
    if (type === "bubbles" && rows === 1) Object.assign(options, { answers: "rows", columns });
    if (options.cell && this.isApplicable(field, "cell") && !this.isApplicable(field, "rows")) options.cell[1] = field.bounds[3];
    if (this.isApplicable(field, "labels") && options.labels?.length !== this.countOptions(field)) delete options.labels;
  }

  /** Replace the separately placed cells of `field` by an even grid. */
  spaceEvenly(field, [columns, rows] = countDistinctStarts(field.options.boxes)) {
    Object.assign(field.options, { box: field.bounds, columns, rows, cell: field.options.boxes[0].slice(2) });
    delete field.options.boxes;
  }

  /** Return a draft of these edits on `latest`, another editor's revision, and what that changed. */
  rebase(latest) {
    const merged = new TemplateDraft(latest), theirs = new TemplateDraft(latest), base = new TemplateDraft(this.saved);
    const findField = (draft, savedName) => draft.fields.find((field) => field.saved_name === savedName);
    const changes = [...new Set([...base.fields, ...theirs.fields].map(({ name }) => name))]
      .filter((name) => !isEqual(findField(base, name), findField(theirs, name)));
    if (!isEqual(this.saved.sums, latest.sums)) changes.push("the sums");
    const mergedFields = new Map();
    for (const field of this.fields) {
      const before = findField(base, field.saved_name), target = findField(merged, field.saved_name);
      if (!target && isEqual(field, before)) continue;
      if (target) mergeField(target, before, field);
      else merged.fields.push({ ...field, saved_name: null });
      mergedFields.set(field, target ?? merged.fields.at(-1));
    }
    const getSavedText = (parts) => parts.map((part) => part.saved_name ?? part.name ?? part).join("");
    const ownTexts = this.sums.map(getSavedText);
    merged.sums = [
      ...merged.sums.filter((_, index) => ownTexts.includes(latest.sums[index]) || !this.saved.sums.includes(latest.sums[index])),
      ...this.sums.filter((_, index) => ![...this.saved.sums, ...latest.sums].includes(ownTexts[index]))
        .map((parts) => parts.map((part) => mergedFields.get(part) ?? part)),
    ];
    const isRemoved = ({ saved_name }) => saved_name && findField(base, saved_name) && !findField(this, saved_name);
    merged.fields.filter(isRemoved).forEach((field) => merged.removeField(field));
    return { draft: merged, changes };
  }
}

/** Copy to `target` what differs between `before` and `after`. The geometry is copied as a whole. */
function mergeField(target, before, after) {
  const geometryKeys = ["box", "boxes", "cell", "rows", "columns"];
  const getGeometry = (field) => [field.bounds, geometryKeys.map((key) => field.options[key])];
  const hasNewGeometry = !isEqual(getGeometry(before), getGeometry(after));
  if (hasNewGeometry) target.bounds = after.bounds;
  for (const key of ["name", "type"]) if (before[key] !== after[key]) target[key] = after[key];
  for (const key of Object.keys({ ...target.options, ...before.options, ...after.options })) {
    const isChanged = geometryKeys.includes(key) ? hasNewGeometry : !isEqual(before.options[key], after.options[key]);
    if (isChanged) setOption(target, key, after.options[key]);
  }
}

/** Return the text of a sum from `TemplateDraft.parseSum`. */
export const formatSum = (parts) => parts.map((part) => part.name ?? part).join("");

/** Set `key` in `field`, or unset it if `value` is undefined. */
export function setOption(field, key, value) {
  if (value === undefined) delete field.options[key];
  else field.options[key] = value;
}

/** Move and scale `field` to `bounds`, with the cells that it has in `start`. */
export function setBounds(field, bounds, start = structuredClone(field)) {
  const scale = (length, axis) => (length * bounds[axis + 2]) / start.bounds[axis + 2];
  const { boxes, cell } = start.options;
  field.bounds = bounds.map(round);
  if (cell) field.options.cell = cell.map((side, axis) => Math.min(round(scale(side, axis)), field.bounds[axis + 2]));
  if (!boxes) return (field.options.box = field.bounds);
  field.options.boxes = boxes.map((box) => box.map((number, index) =>
    round(index < 2 ? bounds[index] + scale(number - start.bounds[index], index) : scale(number, index - 2))));
}

/** Return the number of columns and of rows that `cells` lie in. */
const countDistinctStarts = (cells) => [0, 1].map((axis) =>
  cells.map((cell) => cell[axis]).sort((a, b) => a - b)
    .filter((start, index, starts) => !index || start - starts[index - 1] > cells[0][axis + 2] / 2).length);
