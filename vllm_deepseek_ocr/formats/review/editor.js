// Corrections. Those that no run has applied yet are also kept in the browser's own storage.

const saved = JSON.parse(document.body.dataset.corrections);
const { version } = document.body.dataset;
const storageKey = `vllm-ocr:${saved.sha256}`;
const keyOf = (one) => JSON.stringify([one.page, one.block, one.was]);
const applied = new Map(saved.corrections.map((one) => [keyOf(one), one]));
const edits = new Map(storedEdits().map((one) => [keyOf(one), one]));

function storedEdits() {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey)) ?? [];
    // One that was saved, and that the run since has not seen, counts as unsaved again.
    return stored
      .filter((one) => applied.get(keyOf(one))?.text !== one.text)
      .map((one) => ({ ...one, savedIn: one.savedIn === version ? version : undefined }));
  } catch {
    return [];
  }
}

function storeEdits() {
  const unsaved = [...edits.values()].filter((one) => !one.savedIn).length;
  byId("save").textContent = unsaved ? `Save corrections (${unsaved})` : "Save corrections";
  byId("save").classList.toggle("unsaved", unsaved > 0);
  byId("save").disabled = edits.size + applied.size === 0;
  onbeforeunload = unsaved ? (event) => event.preventDefault() : null;
  try {
    localStorage.setItem(storageKey, JSON.stringify([...edits.values()]));
  } catch {
    // The warning on leaving has to do.
  }
}

function record(identity, text) {
  edits.set(keyOf(identity), { ...identity, text });
  storeEdits();
}

function identityOf(block) {
  const { id, text, was } = block.dataset;
  const section = block.closest(".page");
  const page = Number(section.id.slice("page-".length));
  return { page, block: id, was: JSON.parse(was ?? text), file: JSON.parse(section.dataset.file) };
}

function textOf(block) {
  return edits.get(keyOf(identityOf(block)))?.text ?? JSON.parse(block.dataset.text);
}

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// ---- A table's text is clean HTML, and is edited cell by cell.

const CELL = /(<t[dh]\b[^>]*>)(.*?)(<\/t[dh]>)/gs;
const SIGNS = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "<br>": "\n" };
const decoded = (html) => html.replace(/&(?:amp|lt|gt);|<br>/g, (code) => SIGNS[code]);
const encoded = (text) => text.replace(/[&<>\n]/g, (sign) => Object.keys(SIGNS).find((code) => SIGNS[code] === sign));

function tableOf(html, contentOf) {
  const span = (tag, name) => Number(tag.match(`${name}="(\\d+)"`)?.[1] ?? 1);
  const cell = ([, tag, text]) =>
    make("td", { rowSpan: span(tag, "rowspan"), colSpan: span(tag, "colspan") }, contentOf(decoded(text)));
  return make("table", {}, ...html.split("</tr>").map((row) => make("tr", {}, ...[...row.matchAll(CELL)].map(cell))));
}

function withCells(html, texts) {
  return html.replace(CELL, (cell, start, old, end) => {
    const text = texts.shift();
    return text === decoded(old) ? cell : start + encoded(text) + end;
  });
}

// ---- Editing

const rendered = new WeakMap(); // What each block showed when the page was made.

function display(block) {
  if (!rendered.has(block)) rendered.set(block, [...block.childNodes]);
  const text = textOf(block);
  const typed = (words) => make("div", { className: "typed" }, words);
  if (text === JSON.parse(block.dataset.text)) block.replaceChildren(...rendered.get(block));
  else block.replaceChildren(block.matches(".table") ? tableOf(text, typed) : typed(text));
  block.classList.toggle("corrected", text !== identityOf(block).was);
}

function edit(block) {
  if (block?.dataset.text === undefined) return;
  if (block.querySelector(".editor")) return block.querySelector("textarea").focus();
  const [before, identity] = [textOf(block), identityOf(block)];
  const isTable = block.matches(".table") && before !== "";
  const field = (value) => make("textarea", { value, dir: "auto", rows: 1, ariaLabel: "The text", spellcheck: false });
  const content = make("div", {}, isTable ? tableOf(before, field) : field(before));
  const fields = all("textarea", content);
  const typed = () => (isTable ? withCells(before, fields.map((one) => one.value)) : fields[0].value);
  const close = (text) => {
    if (text !== textOf(block)) record(identity, text);
    display(block);
    block.focus({ preventScroll: true });
  };
  const button = (label, text) => make("button", { onclick: () => close(text()) }, label);
  const tools = [button("Keep", typed), button("Cancel", () => before)];
  if (before !== identity.was) tools.push(button("Back to the model's text", () => identity.was));
  const editor = make("div", { className: "editor" }, content, make("div", { className: "tools" }, ...tools));
  const grow = (one) => (one.style.height = `${one.scrollHeight + 4}px`);
  editor.addEventListener("input", ({ target }) => {
    record(identity, typed()); // At once, so that leaving the page loses nothing.
    if (target.scrollHeight > target.clientHeight) grow(target);
  });
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Escape") close(before);
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) close(typed());
  });
  block.replaceChildren(editor);
  fields.forEach(grow);
  fields[0].focus();
}

function download(file) {
  make("a", { href: URL.createObjectURL(file), download: "corrections.json" }).click();
  return "Put the downloaded corrections.json in this document's folder, and run the same command again.";
}

async function save() {
  const corrections = [...new Map([...applied, ...edits]).values()].map(({ savedIn, ...one }) => one);
  const file = new Blob([JSON.stringify({ ...saved, corrections }, null, 1)], { type: "application/json" });
  const sent = [...edits.values()];
  try {
    say(await (frameElement?.saveCorrections ?? download)(file)); // The upload page frames this one.
  } catch (error) {
    return say(`The corrections are not saved. ${error.message}`);
  }
  for (const one of sent) one.savedIn = version;
  storeEdits();
}

byId("edit").addEventListener("click", () => edit(state.item));
byId("save").addEventListener("click", save);
document.addEventListener("dblclick", ({ target }) => target.closest(".editor") ?? edit(itemAt(target)));
document.addEventListener("page-opened", () => all("[data-text]", state.page).forEach(display));
for (const line of all("#unfit li")) {
  const [page, block, was] = JSON.parse(line.dataset.correction);
  line.querySelector("button").addEventListener("click", () => {
    record({ page, block, was }, was);
    line.remove();
  });
}
byId("edit").disabled = true;
storeEdits();
