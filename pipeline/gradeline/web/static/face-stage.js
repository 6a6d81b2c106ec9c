// The faces on a piece's page, with the tools that draw a defect and move or resize a box.

import { canEdit, session } from "./api.js";
import { BoxEditor } from "./box-editor.js";
import { addKeyHandler, createButton, createPlaceholder, createSelect, h, setChildren, showToast } from "./dom.js";
import { FaceView, renderPlainImage } from "./face.js";
import { formatClassName, formatSize } from "./format.js";

/** Shows the faces of the piece of `view`. `onPick` gets a clicked region's subject. */
export class FaceStage {
  #faces = [];
  #editors = [];
  #chosenSubject;
  #draft;  // {subject, faceIndex, box} while a box is edited; a new one has an empty subject
  #isSaving = false;

  constructor(view, onPick) {
    Object.assign(this, { view, onPick });
    this.figures = h("div.contents");
    this.drawButton = createButton("✎ Draw a defect", () => this.startDraft(""));
    this.moveButton = createButton("Move or resize", () => this.startDraft(this.#chosenSubject));
    this.select = createSelect({ "aria-label": "Class of the box", onchange: () => this.#showTools() },
      [["", "Choose its class…"], ...session.about.classes.map((name) => [name, formatClassName(name)])]);
    this.saveButton = createButton("Save", () => this.#save(), { class: "primary" });
    this.draftTools = h("span.contents", this.select, this.saveButton, createButton("Cancel", () => this.#endDraft()));
    this.hint = h("span.dim");
    this.state = h("span.save-state", { "aria-live": "polite" });
    this.tools = h("div.actions.box-tools", this.drawButton, this.moveButton, this.draftTools, this.hint, this.state);
    this.element = h("div.stage", this.tools, this.figures);
    // After a choice by pointer the select gives up the focus, so that arrow keys move the box.
    let isChosenByPointer = false;
    this.select.addEventListener("pointerdown", () => (isChosenByPointer = true));
    this.select.addEventListener("change", () => isChosenByPointer && this.select.blur());
    this.select.addEventListener("keydown", (event) => {
      isChosenByPointer = false;
      if (event.key === "Escape") this.#endDraft();
      if (event.key !== "Enter" || this.saveButton.disabled) return;
      event.preventDefault();
      this.#save();
    });
    view.trackUnsaved(() => ["edited", "failed", "stale"].includes(this.state.dataset.state) && this.#draft && "the box");
    addKeyHandler(view.signal, (key, event) => this.#handleKey(key, event));
    view.subscribe((piece) => this.#showPiece(piece));
  }

  /** Highlight the region `subject`, and zoom to it if `closeUp` is set. */
  chooseRegion(subject, closeUp) {
    const region = this.#findRegion(subject);
    this.#chosenSubject = region && subject;
    if (region) this.#faces.forEach((face) => face.choose(region, closeUp));
    this.#showTools();
  }

  /** Start to edit the box of the region `subject` or, if that is empty, to draw one. */
  startDraft(subject) {
    const region = this.#findRegion(subject);
    const faceIndex = this.piece.faces.findIndex((face) => face.regions.includes(region));
    this.#draft = { subject, faceIndex, box: region?.box };
    this.select.value = region && region.counts_as !== "sound" ? region.counts_as : "";
    this.#setState("");
    this.#attachEditors();
    if (region) this.chooseRegion(subject, true);
  }

  #findRegion(subject) {
    return this.piece.faces.flatMap((face) => face.regions).find((region) => region.subject === subject);
  }

  #showPiece(piece) {
    const viewBoxes = this.#faces.map((face) => face.viewport.box);
    const onPick = (region) => this.#draft || this.onPick(region.subject);
    this.piece = piece;
    this.#faces = piece.faces.map((face) => new FaceView(face, { zooms: true, onPick }));
    viewBoxes.forEach((box, index) => this.#faces[index].viewport.show(box));
    setChildren(this.figures, this.#faces.map((face) => face.element), piece.faces.map(renderPlainImage),
      !piece.faces.length && createPlaceholder("Nothing was measured"));
    this.#attachEditors();
    this.chooseRegion(this.#chosenSubject, false);
  }

  #attachEditors() {
    const draft = this.#draft;
    this.#editors.forEach((editor) => editor?.element.remove());
    this.#editors = this.#faces.map((face, index) => {
      const isOwnFace = index === draft?.faceIndex;
      if (!(draft && this.piece.faces[index].is_editable && (isOwnFace || !draft.subject))) return null;
      return new BoxEditor(face, isOwnFace && draft.box, (box) => {
        if (draft.faceIndex !== index) this.#editors[draft.faceIndex]?.clear();
        Object.assign(draft, { faceIndex: index, box });
        this.#setState("edited", "Not saved yet");
      });
    });
    this.#showTools();
  }

  #showTools() {
    const draft = this.#draft, editableFaces = this.piece.faces.filter((face) => face.is_editable);
    const canMove = editableFaces.some((face) => face.regions.includes(this.#findRegion(this.#chosenSubject)));
    this.tools.hidden = !(canEdit() && this.piece.grade);
    this.drawButton.hidden = this.moveButton.hidden = Boolean(draft);
    this.drawButton.disabled = !editableFaces.length;
    this.moveButton.disabled = !canMove;
    this.draftTools.hidden = !draft;
    this.saveButton.disabled = !(draft?.box && this.select.value) || this.#isSaving;
    let hint = editableFaces.length ? "" : "Boxes need the piece's image, and a result of this version.";
    if (draft) hint = draft.box ? formatSize(...draft.box.slice(2)) : "Drag across the defect.";
    setChildren(this.hint, hint);
  }

  #setState(state, text) {
    setChildren(this.state, text).dataset.state = state;
    this.#showTools();
  }

  #handleKey(key, event) {
    if (!this.#draft) return false;
    if (key === "Escape") this.#endDraft();
    else if (key === "Enter") this.saveButton.click();
    else return this.#editors[this.#draft.faceIndex]?.handleKey(event);
    return true;
  }

  #endDraft() {
    this.#draft = undefined;
    this.#attachEditors();
    this.#setState("");
  }

  async #save() {
    const { subject, faceIndex, box } = this.#draft;
    this.#isSaving = true;
    this.#setState("saving", "Saving…");
    let outcome = ["saved", "✓ Saved"];
    try {
      const face = this.piece.faces[faceIndex].name;
      await this.view.saveCorrection({ kind: "region", subject, value: this.select.value, box, face });
      const manualGrade = this.piece.corrections.findLast((correction) => correction.kind === "grade")?.now;
      if (manualGrade) outcome = ["edited", `✓ Saved, but the grade stays ${manualGrade}, as it was set by hand`];
      this.#endDraft();
      this.onPick(this.piece.corrections.at(-1).subject);
    } catch (error) {
      if (this.view.signal.aborted) showToast(`Not saved in ${this.piece.piece_id}: the box`, true);
      outcome = [error.status === 409 ? "stale" : "failed", `✕ Not saved: ${error.message}. Save tries again.`];
    }
    this.#isSaving = false;
    this.#setState(...outcome);
  }
}
