// Correcting blocks. A save holds only this person's changes, each with the text that it was made on.

const { about, versions, taken, corrections } = JSON.parse(document.body.dataset.corrections);
const { version } = document.body.dataset;
const card = frameElement?.card; // Set if the upload page shows this page in a frame. It then does the saving.
const changes = card?.changes ?? new Changes(versions);
const keyOf = (one) => JSON.stringify([one.version ?? null, one.page, one.block, one.was]);
const inForce = new Map(corrections.map((one) => [keyOf(one), one.text]));
let pending = []; // The changes that this page's text does not have yet.

// A saved change counts as unsaved again if a later run has rebuilt this page without it.
const isSaved = (one) => [version, ON_THE_SERVER].includes(one.savedIn);

// Page numbers shift when a folder's files change, so an older change is matched by its file and its page in that file.
const spotOf = (one) => JSON.stringify([one.file, one.page_in_file, one.block.split("-")[1], one.was]);
const isOfThisVersion = (one) => one.owner === changes.owners.at(-1);

function changesTo(identity) {
  const [key, spot] = [keyOf(identity), spotOf(identity)];
  return pending.filter((one) => (isOfThisVersion(one) ? keyOf(one) === key : spotOf(one) === spot));
}

function refresh() {
  pending = changes.all();
  const unsaved = pending.filter((one) => !isSaved(one)).length;
  byId("save").textContent = unsaved ? `Save corrections (${unsaved})` : "Save corrections";
  byId("save").classList.toggle("unsaved", unsaved > 0);
  byId("save").disabled = pending.length === 0;
  onbeforeunload = unsaved ? (event) => event.preventDefault() : null;
  for (const line of all("footer li")) {
    const one = JSON.parse(line.dataset.correction);
    line.hidden = changesTo(one).some((change) => [change.made_on, change.text].includes(one.text));
  }
}

function refreshPage() {
  refresh();
  if (state.page) all("[data-text]:not(:has(.editor))", state.page).forEach(display);
}

function identityOf(block) {
  const { id, text, was } = block.dataset;
  const section = block.closest(".page");
  const numberOfPage = (one) => Number(one.id.slice("page-".length));
  const [page, file] = [numberOfPage(section), JSON.parse(section.dataset.file)];
  const first = file && document.querySelector(`.page[data-file="${CSS.escape(section.dataset.file)}"]`);
  const page_in_file = first ? page - numberOfPage(first) + 1 : page;
  return { page, block: id, was: JSON.parse(was ?? text), file, page_in_file };
}

function textOf(block) {
  return changesTo(identityOf(block)).at(-1)?.text ?? JSON.parse(block.dataset.text);
}

// ---- Tables are edited cell by cell. Their text is the clean HTML of `to_html` in core/text/tables.py.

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

// One editing session of a block. Each keystroke is stored, so that leaving the page loses nothing.
class Edit {
  constructor(identity, shown) {
    Object.assign(this, { identity, shown });
    this.madeOn = changesTo(identity).at(-1)?.text ?? inForce.get(keyOf(identity)) ?? identity.was;
  }

  // The stored change. It is gone if a run has taken it, or another tab has merged it into its own.
  get stored() {
    return changes.all().find((one) => one.id === this.change?.id);
  }

  cancel(before) {
    if (this.stored) this.finish(before);
  }

  set(text) {
    const { stored } = this;
    if (this.change && (!stored || stored.isSent)) {
      this.madeOn = this.shown = this.change.text;
      this.change = null;
    }
    if (text !== this.shown) {
      this.change = changes.put({ ...this.identity, ...this.change, made_on: this.madeOn, text });
    } else if (this.change) {
      changes.remove(this.change);
      this.change = null;
    }
    refresh();
  }

  // Ends the session. Its change merges with an unsent one before it, and both go if they cancel out.
  finish(text) {
    this.set(text);
    const [last, own] = changesTo(this.identity).slice(-2);
    if (!own || own.id !== this.change?.id || last.isSent || !isOfThisVersion(last) || last.text !== own.made_on) return;
    if (own.text === last.made_on) changes.remove(own);
    else changes.put({ ...own, made_on: last.made_on });
    changes.remove(last);
    refresh();
  }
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
  const opened = new Edit(identity, before);
  const close = (text) => {
    text === null ? opened.cancel(before) : opened.finish(text);
    display(block);
    block.focus({ preventScroll: true });
  };
  const button = (label, text) => make("button", { onclick: () => close(text()) }, label);
  const tools = [button("Keep", typed), button("Cancel", () => null)];
  if (before !== identity.was) tools.push(button("Back to the model's text", () => identity.was));
  const editor = make("div", { className: "editor" }, content, make("div", { className: "tools" }, ...tools));
  const grow = (one) => (one.style.height = `${one.scrollHeight + 4}px`);
  editor.addEventListener("input", ({ target }) => {
    opened.set(typed());
    if (target.scrollHeight > target.clientHeight) grow(target);
  });
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Escape") close(null);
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
  try {
    say(await (card ? card.save() : changes.save(changes.all(), about, version, download)));
  } catch (error) {
    say(`The corrections are not saved. ${error.message}`);
  }
  refresh();
}

// The footer lists corrections that are not in the document. Using or dropping one is recorded as a change.
function settle({ target }) {
  const { text, id, ...identity } = JSON.parse(target.closest("li").dataset.correction);
  const standing = target.closest("#conflicts") ? inForce.get(keyOf(identity)) : identity.was;
  const [made_on, wanted] = target.matches(".use") ? [standing, text] : [text, standing];
  changes.put({ ...identity, made_on, text: wanted });
  refreshPage();
}

byId("edit").addEventListener("click", () => edit(state.item));
byId("save").addEventListener("click", save);
for (const button of all("footer li button")) button.addEventListener("click", settle);
document.addEventListener("dblclick", ({ target }) => target.closest(".editor") ?? edit(itemAt(target)));
document.addEventListener("page-opened", refreshPage);
addEventListener("storage", refreshPage); // Another tab has changed something.
byId("edit").disabled = true;
if (!card) changes.migrateEditList(about.sha256, (one) => inForce.get(keyOf(one)) !== one.text);
changes.all().filter((one) => taken.includes(one.id)).forEach((one) => changes.remove(one));
refresh();
