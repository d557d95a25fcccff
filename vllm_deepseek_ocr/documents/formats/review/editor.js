// The fields in which a block is corrected: one for a text, and one for each cell of a table.

class Editor {
  constructor(block) {
    Object.assign(this, { block, before: valueOf(block), ...contentOf(block) });
    this.edit = new Edit(identityOf(block), this.before);
    this.table = this.kind === "table" ? Editor.tableOf(this.text) : null;
    this.content = make("div", { className: "content" });
    this.preview = make("div", { className: "preview" });
    this.tableTools = make("span", { className: "tools" }, ...this.#tableButtons());
    const tools = make("div", { className: "tools" }, ...this.#buttons(), this.#kinds(), this.tableTools);
    const element = make("div", { className: "editor", onkeydown: (event) => this.#press(event) }, this.content, this.preview, tools);
    block.editor = this;
    block.replaceChildren(element);
    for (const one of [block, ...boxesOf(block)]) one.hidden = false;
    this.#draw();
  }

  static tableOf(html) {
    return html ? Table.fromHtml(html) : Table.fromText("");
  }

  get value() {
    return valueFor(this.block, this.text, this.kind);
  }

  #buttons() {
    const { wasType } = dataOf(this.block);
    const original = { text: identityOf(this.block).was };
    const button = (label, onclick, className = "") => make("button", { onclick, className }, label);
    const buttons = [button("Keep", () => this.close(this.value), "primary"), button("Cancel", () => this.close(null))];
    if (!isSame(this.before, original)) buttons.push(button(wasType ? "Back to the model's" : "Remove", () => this.close(original)));
    return buttons;
  }

  #kinds() {
    const select = byId("kinds").content.firstElementChild.cloneNode(true);
    const { wasType } = dataOf(this.block);
    if (wasType && ![...select.options].some((one) => one.value === wasType)) select.add(new Option(`As read: ${wasType}`, wasType));
    select.value = this.kind;
    select.onchange = () => this.#setKind(select.value);
    return select;
  }

  #tableButtons() {
    const button = (label, title, change) => make("button", { title, onclick: () => this.#reshape(change) }, label);
    return [
      button("Row above", "Add a row above (Shift+Alt+Enter)", (cell) => this.table.addRow(cell, true)),
      button("Row below", "Add a row below (Alt+Enter)", (cell) => this.table.addRow(cell)),
      button("Remove row", "Remove this row (Alt+Delete)", (cell) => this.table.removeRow(cell)),
      button("Column", "Add a column to the right", (cell) => this.table.addColumn(cell)),
    ];
  }

  #field(owner) {
    const field = make("textarea", { value: owner.text, dir: "auto", rows: 1, ariaLabel: "The text", spellcheck: false });
    field.onfocus = () => (this.cell = owner);
    field.oninput = () => {
      owner.text = field.value;
      if (owner === this && this.kind === "figure") this.#setKind("text", false);
      this.#store();
      if (field.scrollHeight > field.clientHeight) field.style.height = `${field.scrollHeight + 4}px`;
    };
    return field;
  }

  #draw() {
    this.content.replaceChildren(this.table ? this.table.toElement((cell) => [this.#field(cell)]) : this.#field(this));
    this.fields = all("textarea", this.content);
    fit(this.block); // It may change the size of the print.
    // All are measured before any is changed, which keeps a large table quick.
    const heights = this.fields.map((field) => field.scrollHeight);
    this.fields.forEach((field, index) => (field.style.height = `${heights[index] + 4}px`));
    this.tableTools.hidden = !this.table;
    this.#showPreview();
  }

  #showPreview() {
    const hasFormula = this.kind === "formula" || (!this.table && this.kind !== "code" && /\\[([]|\$.+\$/.test(this.text));
    this.preview.replaceChildren(...(hasFormula ? [typedAs(this.text, this.kind)] : []));
  }

  #store() {
    if (this.table) this.text = this.table.toHtml();
    this.edit.set(this.value);
    this.#showPreview();
  }

  // Stepping through the kinds and back loses nothing: a table keeps its spans unless its text was changed meanwhile.
  #setKind(kind, isRedrawn = true) {
    if (this.table) {
      this.formerTable = this.table;
      this.text = this.table.toText();
    }
    const former = this.formerTable?.toText() === this.text ? this.formerTable : null;
    this.table = kind === "table" ? (former ?? Table.fromText(this.text)) : null;
    this.kind = this.block.querySelector("select").value = kind;
    this.#store();
    if (isRedrawn) this.#draw();
  }

  #reshape(change) {
    const { cells } = this.table;
    const next = change(cells.includes(this.cell) ? this.cell : cells.at(-1));
    this.#store();
    this.#draw();
    this.focus(this.table.cells.indexOf(next));
  }

  #press(event) {
    const { key, altKey, shiftKey } = event;
    if (event.isComposing) return;
    if (key === "Escape") this.close(null);
    else if (key === "Enter" && (event.ctrlKey || event.metaKey)) this.close(this.value);
    else if (this.table && altKey && key === "Enter") this.#reshape((cell) => this.table.addRow(cell, shiftKey));
    else if (this.table && altKey && key === "Delete") this.#reshape((cell) => this.table.removeRow(cell));
    else return;
    event.preventDefault();
  }

  focus(index) {
    const field = this.fields[index] ?? this.fields[0];
    field.focus({ preventScroll: true });
    reveal(field);
    return field;
  }

  // Selects a stretch of the block's own text, in whichever field holds it.
  select(start, end) {
    const cells = this.table ? [...this.text.matchAll(CELL)] : [];
    const index = Math.max(0, cells.findLastIndex((cell) => cell.index < start));
    const first = cells.length ? this.text.indexOf(">", cells[index].index) + 1 : 0;
    const offset = (at) => (cells.length ? decoded(this.text.slice(first, at)).length : at);
    const field = this.focus(index);
    field.setSelectionRange(offset(start), offset(end));
    // A field may be taller than its pane, and a selection has no box, so its height is estimated.
    const [pane, own] = [field.closest(".reading"), field.getBoundingClientRect()];
    const y = own.y + (own.height * field.selectionStart) / Math.max(1, field.value.length);
    if (own.height > pane.clientHeight / 2) pane.scrollBy(0, y - pane.getBoundingClientRect().y - pane.clientHeight / 3);
  }

  // Ends the session with this value, or with null as if it had never begun.
  close(value) {
    value === null ? this.edit.cancel(this.before) : this.edit.finish(value);
    this.block.editor = null;
    display(this.block);
    showFinding();
    this.block.hidden ? choose(null) : this.block.focus({ preventScroll: true });
  }
}

function editorOf(block) {
  if (block !== state.block) choose(block);
  return block.editor ?? new Editor(block);
}

// Opens a block at what was double-clicked: a table's cell in the text, or about that cell in the picture.
function editAt({ target, clientX, clientY }) {
  const block = blockAt(target);
  if (!block || target.closest(".editor")) return;
  let index = cellIndex(block, target);
  const editor = editorOf(block);
  if (editor.table && target.matches(".box")) {
    const [grid, { x, y, width, height }] = [editor.table.grid(), target.getBoundingClientRect()];
    const at = (list, share) => list[Math.max(0, Math.min(list.length - 1, Math.floor(share * list.length)))];
    index = editor.table.cells.indexOf(at(at(grid, (clientY - y) / height), (clientX - x) / width));
  }
  editor.focus(index);
}

// What is typed stays when the person turns the page.
document.addEventListener("page-left", () => all(".block:has(.editor)", state.page).forEach(({ editor }) => editor.close(editor.value)));
