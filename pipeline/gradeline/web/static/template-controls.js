// The controls of the selected field of a template, and of its sums.

import { createButton, createLabel, createSelect, h } from "./dom.js";
import { formatName } from "./format.js";
import { clampBounds } from "./template-canvas.js";
import { formatSum, setBounds, setOption } from "./template-draft.js";

const SIDES = ["Left", "Top", "Width", "Height"];
const TYPE_NAMES = {
  digits: "Digits", capitals: "Capitals", mixed: "Capitals and digits", text: "Free text",
  checkbox: "One check box", choose_one: "Choose one", choose_many: "Choose many",
  bubbles: "Grid of bubbles", barcode: "Barcode or QR code", image: "Image or signature",
};
const PLACEHOLDERS = {
  labels: "yes, no, unsure", words: "OAK, PINE", date: "DD.MM.YYYY", pattern: "[A-Z]{2}\\d{4}", marks: "any",
  correct: "B; A,C",
};
const GEOMETRY_KEYS = ["box", "boxes", "cell"];  // they have controls of their own

/** Return the caption of the field type `type`. */
export const formatType = (type) => TYPE_NAMES[type] ?? formatName(type);

/** Controls that write to `editor.draft`, and show its values unless they have the focus. */
export class ControlSet {
  #updaters = [];

  constructor(editor) {
    this.editor = editor;
  }

  /** Show the current values. */
  update() {
    this.#updaters.forEach((updater) => updater());
  }

  /** Return `control`, which shows `getValue()`, and calls `setValue(value)` for each `eventType`. */
  bind(control, getValue, setValue, eventType = "input") {
    const property = control.type === "checkbox" ? "checked" : "value";
    this.#updaters.push(() => control === document.activeElement || (control[property] = getValue()));
    control.addEventListener(eventType, () => this.editor.change(() => setValue(control[property]), control));
    control.addEventListener("blur", () => (control[property] = getValue()));
    return control;
  }

  /** Return `element`, which is hidden unless `isShown()`. */
  showIf(isShown, element) {
    this.#updaters.push(() => (element.hidden = !isShown()));
    return element;
  }

  /** Render the controls of `field`. */
  renderField(field) {
    const { editor } = this, { draft } = editor, { keys, types, pages } = draft.saved;
    const hasOwnCells = () => draft.getOption(field, "boxes").length > 0;
    const renderKeys = (isRule) => keys
      .filter(({ key, kind, is_rule }) => is_rule === isRule && kind !== "object" && !GEOMETRY_KEYS.includes(key))
      .map((item) => this.showIf(
        () => draft.isApplicable(field, item.key) && !(item.key === "rows" && hasOwnCells())
          && !(item.key === "columns" && hasOwnCells() && field.type !== "bubbles"),
        this.#renderKey(field, item)));
    const renderSide = (title, index) => createLabel(title, this.bind(createNumberInput(), () => field.bounds[index],
      (text) => text && setBounds(field, clampBounds(field.bounds.with(index, Number(text)), pages[field.page - 1])), "change"));
    const renderCellSide = (title, axis) => this.showIf(() => draft.isApplicable(field, "cell") && !hasOwnCells(),
      createLabel(title, this.bind(createNumberInput({ placeholder: "no gaps" }), () => field.options.cell?.[axis] ?? "",
        (text) => setOption(field, "cell", text ? draft.getCells(field)[0].slice(2).with(axis, Number(text)) : undefined), "change")));
    const typeSelect = createSelect({}, types.map((type) => [type, formatType(type)]));
    // Arrow keys pass through other types, each of which would drop what it cannot use.
    let startState;
    typeSelect.addEventListener("blur", () => (startState = undefined));
    const setType = (type) => {
      if (typeSelect === document.activeElement) {
        startState ??= structuredClone({ type: field.type, options: field.options });
        Object.assign(field, structuredClone(startState));
      }
      if (type !== field.type) draft.setType(field, type);
    };
    const hasRules = keys.some(({ key, is_rule }) => is_rule && key in field.options);
    return [
      h("div.bounds",
        createLabel("Name", this.bind(h("input", { name: "name", autocomplete: "off" }), () => field.name, (name) => (field.name = name))),
        createLabel("Type", this.bind(typeSelect, () => field.type, setType)),
        renderKeys(false), ["Cell width", "Cell height"].map(renderCellSide),
        this.showIf(hasOwnCells, createButton("Space its cells evenly", () => editor.change(() => draft.spaceEvenly(field)), { class: "wide" }))),
      h("details", { open: hasRules }, h("summary", "Rules"), h("div.bounds", renderKeys(true))),
      h("details", h("summary", "Position, in pixels"), h("div.bounds", SIDES.map(renderSide))),
      h("div.actions", createButton("Duplicate", () => editor.duplicateField()), createButton("Remove this field", () => editor.removeField())),
    ];
  }

  #renderKey(field, { key, title, kind, choices, default: defaultValue }) {
    const getValue = () => field.options[key] ?? defaultValue ?? "";
    const setValue = (value) => setOption(field, key, value === "" || value === defaultValue ? undefined : value);
    const createInput = () => h("input", { placeholder: PLACEHOLDERS[key], autocomplete: "off", spellcheck: "false" });
    if (kind === "boolean") return h("label.check.wide", this.bind(h("input", { type: "checkbox" }), getValue, setValue), title);
    if (choices.length) {
      const options = [...(defaultValue === null ? [["", "(not set)"]] : []), ...choices.map((name) => [name, formatName(name)])];
      return createLabel(title, this.bind(createSelect({}, options), getValue, setValue));
    }
    if (kind === "array") {
      // One answer to a multiple choice has commas itself, and so may a word.
      const hasCommas = key === "correct" || (getValue() || []).some((item) => item.includes(","));
      const [separator, separatorName] = hasCommas ? [";", "semicolons"] : [",", "commas"];
      const parse = (text) => text.split(separator).map((item) => item.trim()).filter(Boolean);
      return h("label.wide", h("span", `${title}, separated by ${separatorName}`),
        this.bind(createInput(), () => (getValue() || []).join(`${separator} `), (text) => setValue(parse(text).length ? parse(text) : "")));
    }
    if (kind !== "string") return createLabel(title, this.bind(createNumberInput(), getValue, (text) => setValue(text && Number(text))));
    if (key !== "marks") return createLabel(title, this.bind(createInput(), getValue, setValue));
    // Here the empty string is a value, which allows no punctuation.
    return createLabel(`${title}, or “none”`, this.bind(createInput(), () => (field.options.marks === "" ? "none" : getValue()),
      (text) => (text.trim().toLowerCase() === "none" ? setOption(field, key, "") : setValue(text.replaceAll(" ", "")))));
  }

  /** Render an input for each sum. */
  renderSums() {
    const { editor } = this, { draft } = editor;
    return [
      draft.sums.map((parts, index) => h("div.other",
        this.bind(h("input", { "aria-label": `Sum ${index + 1}`, placeholder: "valid + invalid = total", autocomplete: "off" }),
          () => formatSum(parts), (text) => parts.splice(0, Infinity, ...draft.parseSum(text))),
        createButton("✕", () => editor.changeSums(() => draft.sums.splice(index, 1)), { "aria-label": `Remove sum ${index + 1}` }))),
      createButton("Add a sum", () => editor.changeSums(() => draft.sums.push([]))),
    ];
  }
}

const createNumberInput = (attributes) => h("input", { type: "number", step: "any", ...attributes });
