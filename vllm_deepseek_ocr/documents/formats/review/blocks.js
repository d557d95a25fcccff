// Shows the open page's blocks with this person's changes, and the blocks that they have added.

const rendered = new WeakMap(); // What each block showed when the page was made.
const dataOf = (block) => (block.data ??= JSON.parse(block.dataset.block));
const blockWith = (id) => state.page.querySelector(`.block[data-id="${CSS.escape(id)}"]`);

function identityOf(block) {
  const { text, was = text, added } = dataOf(block);
  const identity = identityOn(state.facts, block.dataset.id, was);
  const { box, after } = added ?? inForce.get(keyOf(identity)) ?? {};
  return isAdded(identity) ? { ...identity, box, after } : identity;
}

// Returns the value for a text and a kind of block. It has a type only if that differs from the model's.
function valueFor(block, text, kind) {
  const { wasType } = dataOf(block);
  return { text, type: kind === wasType || (!wasType && !text) ? undefined : kind };
}

// Returns a block's present text and kind.
function contentOf(block) {
  const [{ text, type, wasType }, last] = [dataOf(block), changesTo(identityOf(block)).at(-1)];
  return last ? { text: last.text, kind: last.type ?? wasType ?? type } : { text, kind: type };
}

function valueOf(block) {
  const { text, kind } = contentOf(block);
  return valueFor(block, text, kind);
}

function setText(block, text) {
  new Edit(identityOf(block), valueOf(block)).finish(valueFor(block, text, contentOf(block).kind));
  display(block);
}

function typedAs(text, kind) {
  if (kind === "table") return Table.fromHtml(text).toElement((cell) => [make("div", { className: "typed" }, ...inlineOf(cell.text))]);
  if (kind === "formula") return formulaOf(text, true);
  return make({ heading: "h2", code: "pre" }[kind] ?? "p", { className: "typed" }, ...(kind === "code" ? [text] : inlineOf(text)));
}

function figureOf(box) {
  const image = state.page.querySelector("img");
  const [left, top, right, bottom] = JSON.parse(box.dataset.box);
  // Its size does not wait for the picture, so that the text below it never jumps.
  const canvas = make("canvas", { width: right - left, height: bottom - top, role: "img", ariaLabel: "A figure" });
  if (image.naturalWidth) canvas.getContext("2d").drawImage(image, -left, -top, state.facts.width, state.facts.height);
  return canvas;
}

function display(block) {
  if (!rendered.has(block)) rendered.set(block, block.firstElementChild);
  const [{ text, kind }, data] = [contentOf(block), dataOf(block)];
  const content = rendered.get(block).cloneNode(text === data.text && kind === data.type);
  const scrolled = block.querySelector(".content")?.scrollLeft ?? 0;
  if (kind === "figure" && boxesOf(block).length) content.replaceChildren(...boxesOf(block).map(figureOf));
  else if (text && !content.hasChildNodes()) content.append(typedAs(text, kind));
  block.replaceChildren(content);
  for (const one of [block, ...boxesOf(block)]) one.classList.replace(block.kind ?? data.type, kind);
  block.kind = kind;
  const isCorrected = !isSame(valueOf(block), { text: identityOf(block).was });
  block.classList.toggle("corrected", isCorrected);
  const change = text ? (data.wasType ? "Corrected" : "Added") : "Removed";
  block.dataset.label = isCorrected || !data.wasType ? change : "";
  for (const one of [block, ...boxesOf(block)]) one.hidden = Boolean(data.added) && !text;
  markFindings(block);
  if (searched()) markMatches(content, searched());
  fit(block);
  content.scrollLeft = scrolled;
}

// Sets a block that is wider than its pane in smaller print, and shows on which side there is more of it.
function fit(block) {
  const content = block.querySelector(".content");
  const isWide = () => content.scrollWidth > content.clientWidth + 1;
  block.classList.remove("tight");
  block.classList.toggle("tight", isWide());
  block.classList.toggle("wide", isWide());
  content.onscroll = () => block.classList.toggle("at-end", Math.abs(content.scrollLeft) + content.clientWidth >= content.scrollWidth - 1);
  content.onscroll();
}

// Makes an empty block with its box. `after` is the id of the block that it follows, or "" for none.
function addBlock(id, box, after) {
  const block = make("div", { className: "block text", tabIndex: -1 }, make("div", { className: "content", dir: "auto" }));
  Object.assign(block.dataset, { id, name: id });
  block.data = { text: "", type: "text", added: { box, after } };
  const reading = state.page.querySelector(".reading");
  // The block that it followed may have been removed since.
  const before = after === "" ? null : (blockWith(after ?? "") ?? (box ? blockBefore(box) : reading.lastElementChild));
  before ? before.after(block) : reading.prepend(block);
  if (box && state.page.querySelector(".picture")) {
    const frame = make("div", { className: "box text" });
    frame.dataset.for = id;
    place(frame, box);
    state.page.querySelector(".picture").append(frame);
  }
  return block;
}

function refreshPage() {
  refresh();
  showProgress();
  if (!state.page) return;
  const { number, file, pageInFile } = state.facts;
  const here = (id) => id?.replace(/^p\d+/, `p${number}`);
  for (const one of pending.filter(isAdded)) {
    const isHere = isOfThisVersion(one) ? one.page === number && !one.version : file && one.file === file && one.page_in_file === pageInFile;
    if (isHere && !blockWith(here(one.block))) addBlock(here(one.block), one.box, here(one.after));
  }
  all(".block:not(:has(.editor))", state.page).forEach(display);
  showFinding();
}
