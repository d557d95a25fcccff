// Drawing a box for a new block, by dragging or with the arrow keys.

let drawing = null; // While a box is being drawn: its element, its edges in the page's pixels, and where a drag began.

// Returns the block after which one with this box is read: the nearest above it in its column, or else above it at all.
function blockBefore([left, top, right]) {
  const blocks = all(".block:not([hidden])", state.page);
  const boxes = blocks.flatMap((block) => boxesOf(block).map((box) => [block, JSON.parse(box.dataset.box)]));
  const inColumn = boxes.filter(([, box]) => box[0] < right && left < box[2]);
  const [above] = inColumn.filter(([, box]) => box[1] <= top).sort(([, one], [, other]) => other[1] - one[1]);
  const [below] = inColumn.filter(([, box]) => box[1] > top).sort(([, one], [, other]) => one[1] - other[1]);
  // Under a title that spans the columns, the top of a later column follows the end of the one before.
  if (below && (!above || above[1][2] - above[1][0] > 1.5 * (below[1][2] - below[1][0]))) return blocks[blocks.indexOf(below[0]) - 1];
  return (above ?? boxes.findLast(([, box]) => box[1] <= top))?.[0] ?? (boxes.length ? null : blocks.at(-1));
}

function editNewBlock(box) {
  const before = box ? blockBefore(box) : (state.block ?? all(".block:not([hidden])", state.page).at(-1));
  editorOf(addBlock(`p${state.facts.number}-a${randomId()}`, box, before?.dataset.id ?? "")).focus(0);
}

function toggleDrawing() {
  const picture = state.page?.querySelector(".picture");
  if (drawing || !picture) return drawing ? stopDrawing() : state.page && editNewBlock(undefined);
  const { width, height } = state.facts;
  const chosen = boxesOf(state.block).at(-1);
  const [left, , right, bottom] = chosen ? JSON.parse(chosen.dataset.box) : [0.1 * width, 0, 0.9 * width, 0.1 * height];
  drawing = { element: make("div", { className: "drawn" }) };
  picture.append(drawing.element);
  picture.classList.add("drawing");
  byId("add").ariaPressed = true;
  // The picture stays where the person has put it, since a finger cannot scroll it while drawing.
  const pane = picture.parentElement.getBoundingClientRect();
  const [first, last] = [pane.top, pane.bottom].map((clientY) => pointOnPage({ clientX: 0, clientY })[1]);
  const top = first <= bottom && bottom < last ? bottom : (first + last) / 2;
  drawBox([left, top, right, top + height / 30]);
  picture.parentElement.focus();
  say("Drag a box around the text. Or move this one with the arrows, size it with Shift, and press Enter. Esc cancels.");
}

function drawBox([x, y, otherX, otherY]) {
  const within = (side, ...edges) => edges.map((edge) => Math.round(Math.max(0, Math.min(side, edge)))).sort((one, other) => one - other);
  const [[left, right], [top, bottom]] = [within(state.facts.width, x, otherX), within(state.facts.height, y, otherY)];
  place(drawing.element, (drawing.box = [left, top, right, bottom]));
}

function stopDrawing() {
  if (!drawing) return;
  drawing.element.parentElement.classList.remove("drawing");
  drawing.element.remove();
  drawing = null;
  byId("add").ariaPressed = false;
  say("");
}

function finishDrawing() {
  const { box } = drawing;
  const LEAST_SIDE = 4; // In pixels. A smaller box was a click.
  if (box[2] - box[0] < LEAST_SIDE || box[3] - box[1] < LEAST_SIDE) return;
  stopDrawing();
  editNewBlock(box);
}

// Handles a key while a box is being drawn, and returns whether it did.
function drawWithKey({ key, shiftKey }) {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
  if (key === "Enter") finishDrawing();
  if (key === "Escape") stopDrawing();
  if (!direction) return key === "Enter" || key === "Escape";
  const [right, down] = direction.map((sign) => (sign * Math.max(state.facts.width, state.facts.height)) / 120);
  drawBox(drawing.box.map((edge, index) => edge + (shiftKey && index < 2 ? 0 : index % 2 ? down : right)));
  reveal(drawing.element);
  return true;
}

function pointOnPage({ clientX, clientY }) {
  const { x, y, width } = drawing.element.parentElement.getBoundingClientRect();
  return [clientX - x, clientY - y].map((length) => (length * state.facts.width) / width);
}

document.addEventListener("pointerdown", (event) => {
  if (drawing && event.target.closest(".picture")) drawing.start = pointOnPage(event);
});
document.addEventListener("pointermove", (event) => {
  if (!drawing?.start) return;
  drawing.isDragged = true;
  drawBox([...drawing.start, ...pointOnPage(event)]);
});
document.addEventListener("pointerup", () => {
  const { isDragged } = drawing ?? {};
  if (drawing) drawing.start = drawing.isDragged = null;
  if (isDragged) setTimeout(() => drawing && finishDrawing()); // After the click that follows, which would take the focus.
});
document.addEventListener("page-left", stopDrawing);
