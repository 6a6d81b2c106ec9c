// Controls that save one value, and the guards against unseen answers and lost keystrokes.

import { createButton, h, setChildren, showToast } from "./dom.js";

// Less than a person needs to read an item, and more than the interval of a double press.
const MIN_DISPLAY_MS = 400;

/** Drops input during a request, and answers that arrive before their item could be read. */
export class InputGuard {
  #isBusy = false;
  #timer;

  /** `element` has `aria-busy` while answers are dropped. */
  constructor(element) {
    this.element = element;
  }

  /** Wrap the async `action` so that it is dropped while another one runs. */
  guardAction(action) {
    return async (...args) => {
      if (this.#isBusy) return;
      this.#isBusy = true;
      clearTimeout(this.#timer);
      this.element.ariaBusy = "true";
      await action(...args).finally(() => {
        this.#isBusy = false;
        this.#timer = setTimeout(() => (this.element.ariaBusy = "false"), MIN_DISPLAY_MS);
      });
    };
  }

  /** As `guardAction`, and also dropped for `MIN_DISPLAY_MS` after an action. */
  guardAnswer(action) {
    const guarded = this.guardAction(action);
    return async (...args) => this.element.ariaBusy === "true" || guarded(...args);
  }
}

/** Carries text that is typed during a request over to the input that the response shows. */
export class TypeAheadBuffer {
  #text = null;  // null unless a request is running

  /** `getInput()` returns the current input, if any. Listeners are removed when `signal` aborts. */
  constructor(getInput, signal) {
    this.getInput = getInput;
    // While this is shown, keys are dropped: they would be taken for the answer to another item.
    this.lockNotice = h("p.alarm", { role: "alert", hidden: true }, h("strong", "✕ Typed too far ahead"),
      "The last keys were not saved. Press Esc, and check which field this is.");
    const listen = (type, handle) => addEventListener(type, handle, { capture: true, signal });
    listen("pointerup", () => setTimeout(() => (this.lockNotice.hidden = true)));
    listen("beforeinput", (event) => {
      if (this.#text === null) return;
      if (event.inputType.startsWith("delete")) this.#text = this.#text.slice(0, -1);
      else this.#text += event.inputType === "insertLineBreak" ? "\n" : event.data ?? "";
      event.preventDefault();
    });
    listen("keydown", (event) => {
      if (event.key === "Enter" && !event.shiftKey && this.#text) this.lockNotice.hidden = false;
      if (this.lockNotice.hidden || event.ctrlKey || event.metaKey || event.altKey) return;
      this.lockNotice.hidden = event.key === "Escape";
      event.preventDefault();
      event.stopPropagation();
    });
  }

  /** Wrap the async `action`, which replaces the input, so that text is buffered while it runs. */
  bufferDuring(action) {
    return async (...args) => {
      const previousInput = this.getInput();
      this.#text = previousInput && "";
      await action(...args).finally(() => {
        const text = this.#text, input = this.getInput();
        this.#text = null;
        if (!text) return;
        if (input && input !== previousInput) Object.assign(input, { value: text }).dispatchEvent(new Event("input"));
        else this.lockNotice.hidden = false;
      });
    };
  }
}

const STATE_LABELS = { edited: "Not saved yet", saving: "Saving…", saved: "✓ Saved" };

/** An input or a select with its save state. It stays in the document across updates. */
export class ValueEditor {
  #state = h("span.save-state", { "aria-live": "polite" });
  #storedValue;
  #pendingValue;

  /**
   * Enter or the Set button calls `save(value)`, which rejects on failure; Escape reverts. A text
   * input also saves when the focus moves on. A select does not, as arrow keys change its value.
   */
  constructor(control, save) {
    Object.assign(this, { control, save });
    this.button = createButton("Set", () => this.#submit(), { hidden: true });
    this.element = h("span.value-editor", control, this.button, this.#state);
    control.addEventListener("input", () => this.#setState(this.#isEdited ? "edited" : ""));
    control.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.shiftKey) this.#submit();
      else if (event.key === "Escape") this.#revert();
      else return;
      event.preventDefault();
      event.stopPropagation();
    });
    // The control stays the active element if the whole window loses the focus.
    control.addEventListener("blur", () => {
      const hasMovedOn = control.isConnected && document.activeElement !== control;
      if (!control.matches("select") && hasMovedOn && this.#state.dataset.state === "edited") this.#submit();
    });
  }

  get #isEdited() {
    return this.control.value !== (this.#pendingValue ?? this.#storedValue);
  }

  /** Whether it has a value that leaving the page would not save. */
  get hasUnsavedValue() {
    const { state } = this.#state.dataset;
    return ["failed", "stale"].includes(state) || (state === "edited" && this.control.matches("select"));
  }

  /** Record the server's `value`, and show it unless the control has unsaved input. */
  setStoredValue(value) {
    const isUnchanged = this.#storedValue === undefined || this.control.value === this.#storedValue;
    if (isUnchanged && this.#pendingValue === undefined && this.control.value !== value) this.control.value = value;
    this.#storedValue = value;
  }

  #setState(state, text = STATE_LABELS[state]) {
    setChildren(this.#state, text).dataset.state = state;
    this.button.hidden = !this.control.matches("select") || !["edited", "failed", "stale"].includes(state);
  }

  #revert() {
    this.control.value = this.#storedValue;
    this.#setState("");
  }

  async #submit() {
    const { value } = this.control;
    if (value === this.#pendingValue) return;
    this.#pendingValue = value;
    this.#setState("saving");
    try {
      await this.save(value);
      if (this.control.value !== value) return;
      if (value !== this.#storedValue) this.control.value = this.#storedValue;
      this.#setState("saved");
    } catch (error) {
      // The control may be out of view by now, or on a page that was left.
      showToast(`Not saved: ${this.control.ariaLabel}`, true);
      if (error.status === 409) this.#setState("stale", `✕ Not saved: ${error.message}. Enter saves; Esc discards.`);
      else this.#setState("failed", `✕ Not saved: ${error.message}. Enter retries.`);
    } finally {
      if (this.#pendingValue === value) this.#pendingValue = undefined;
    }
  }
}
