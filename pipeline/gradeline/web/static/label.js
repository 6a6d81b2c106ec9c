// The map of regions, labelled a cell at a time.

import { canEdit, getJson, sendJson, session } from "./api.js";
import { addKeyHandler, createButton, h, setChildren, showToast } from "./dom.js";
import { InputGuard } from "./editing.js";
import { formatClassName, formatNumber } from "./format.js";

const MAX_SHORTCUT_COUNT = 9;

/** Show the region map in `element`, with keyboard shortcuts until `signal` aborts. */
export async function showLabeling(element, _, signal) {
  const map = await getJson("map", {}, signal), cells = map.cells;
  // A class keeps its shortcut: the order is stored, and new classes are appended.
  const storageKey = `classes:${session.about.title}`, storedClasses = JSON.parse(localStorage[storageKey] ?? "[]");
  const classes = [...new Set(["sound", ...storedClasses, ...cells.map((cell) => cell.suggestion),
    ...session.about.classes, ...cells.map((cell) => cell.label)])].filter(Boolean);
  const guard = new InputGuard(element), undoStack = [];  // [cell, previous label, new label]
  const [heading, side, grid] = [h("div.heading"), h("aside.panel"), h("div.map")];
  const tiles = new Map(cells.map((cell) => [cell, renderTile(cell, () => selectCell(cell))]));
  let selected;

  function selectCell(cell) {
    selected = cell;
    for (const [other, tileElement] of tiles) {
      tileElement.setAttribute("aria-pressed", other === cell);
      tileElement.classList.toggle("labelled", Boolean(other.label));
      setChildren(tileElement.lastChild, other.label ? `✓ ${formatClassName(other.label)}` : other.name);
    }
    const labeledCount = cells.filter((other) => other.label).length;
    setChildren(heading, h("h1", `${labeledCount} of ${cells.length} cells labelled`),
      h("span.dim", "Arrow keys move; a number labels the cell and goes on."),
      canEdit() && createButton([h("kbd", "U"), "Undo"], undo, { class: "apart" }));
    localStorage[storageKey] = JSON.stringify(classes);
    setChildren(side, renderDetails(cell, classes, setLabel));
    document.activeElement.blur();
  }

  /** Save `label` unless `cell` no longer has the label `replaces`. Rejects on failure. */
  async function saveLabel(cell, label, replaces) {
    try {
      cell.label = (await sendJson(`map/cells/${cell.name}`, { label, replaces }, "PUT")).label;
    } catch (error) {
      if (error.status === 409) {
        (await getJson("map", {}, signal)).cells.forEach((other, index) => (cells[index].label = other.label));
        selectCell(cell);
      }
      throw error;
    }
  }

  const setLabel = guard.guardAnswer(async (name) => {
    const cell = selected, previousLabel = cell.label;
    await saveLabel(cell, name, previousLabel);
    undoStack.push([cell, previousLabel, cell.label]);
    if (cell.label && !classes.includes(cell.label)) classes.push(cell.label);
    const after = cells.indexOf(cell), rotated = [...cells.slice(after), ...cells.slice(0, after)];
    selectCell(rotated.find((other) => !other.label) ?? cell);
  });

  const undo = guard.guardAction(async () => {
    if (!undoStack.length) return showToast("There is nothing to take back", true);
    const [cell, previousLabel, label] = undoStack.pop();
    await saveLabel(cell, previousLabel, label);
    selectCell(cell);
  });

  addKeyHandler(signal, (key, event) => {
    if (key === "u" && !event.repeat) return undo();
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[key];
    const name = { Enter: selected.suggestion, Delete: "", Backspace: "" }[key] ?? classes[key - 1];
    if (step) selectCell(findNeighbor(cells, selected, step));
    else if (name != null && canEdit() && !event.repeat) setLabel(name);
    return step || name != null;
  });
  grid.style.setProperty("--columns", map.columns);
  grid.style.setProperty("--rows", map.rows);
  setChildren(element, heading, h("div.map-room", setChildren(grid, [...tiles.values()])), side);
  selectCell(cells.find((cell) => !cell.label) ?? cells[0]);
}

function renderTile(cell, onclick) {
  const tileElement = createButton([h("img", { src: `api/map/cells/${cell.name}/picture`, alt: "" }), h("span")], onclick);
  tileElement.style.gridArea = `${cell.row + 1} / ${cell.column + 1}`;
  return tileElement;
}

/** Return the nearest non-empty cell in the direction `[down, right]`, or `from`. */
function findNeighbor(cells, from, [down, right]) {
  const getDistance = (cell) => (cell.row - from.row) * down + (cell.column - from.column) * right;
  const inLine = cells.filter((cell) =>
    (down ? cell.column === from.column : cell.row === from.row) && getDistance(cell) > 0);
  return inLine.sort((a, b) => getDistance(a) - getDistance(b))[0] ?? from;
}

function renderDetails(cell, classes, setLabel) {
  const input = h("input", { placeholder: "A new class", "aria-label": "A new class", required: true });
  const onsubmit = (event) => (event.preventDefault(), setLabel(input.value));
  const renderChoice = (name, index) => createButton([
    h("kbd", index < MAX_SHORTCUT_COUNT ? index + 1 : "", name === cell.suggestion && " ⏎"),
    `${name === cell.label ? "✓ " : ""}${formatClassName(name)}`,
  ], () => setLabel(name), { "aria-pressed": String(name === cell.label) });
  return [
    h("h2.question", `Cell ${cell.name} · ${formatNumber(cell.regions)} regions`),
    h("img.members", { src: `api/map/cells/${cell.name}/picture?whole=true`, alt: "Its regions" }),
    h("fieldset", { disabled: !canEdit() }, h("div.classes", classes.map(renderChoice)),
      h("form.other", { onsubmit }, input, h("button", "Label"), createButton("Clear", () => setLabel("")))),
  ];
}
