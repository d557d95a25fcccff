// A card's list of pages, and what they add up to.

class PageList {
  #pages = new Map(); // By number, each with its row.

  constructor(element, total) {
    Object.assign(this, { element, total });
    element.replaceChildren();
  }

  // Adds a page in its place, or replaces it.
  show(page) {
    const old = this.#pages.get(page.number);
    const row = PageList.#row(page, old?.row.open ?? page.number === 1);
    if (old) old.row.replaceWith(row);
    else this.element.insertBefore(row, [...this.element.children].find((one) => one.number > page.number) ?? null);
    this.#pages.set(page.number, { ...page, row });
  }

  static #row({ number, status, reason, markdown, checked, is_doubtful }, open) {
    const state = checked ? "checked" : status;
    const note = is_doubtful ? reason || "Some of its words are in doubt. Review shows which." : "";
    const badge = make("span", { className: `status ${state}` }, state);
    const summary = make("summary", {}, `Page ${number} `, badge, " ", make("small", {}, note));
    return make("details", { number, open }, summary, make("pre", { dir: "auto" }, markdown));
  }

  count(isCounted = () => true) {
    return [...this.#pages.values()].filter(isCounted).length;
  }

  isChecked(number) {
    return this.#pages.get(number)?.checked;
  }

  // Returns the parts of the summary of a document that has been read, each with its class.
  summary() {
    const gaps = this.count((page) => !page.is_whole);
    const doubts = this.count((page) => page.is_whole && page.is_doubtful);
    const checked = this.count((page) => page.checked);
    return [
      [`Done: ${plural(this.total, "page")}.`, ""],
      gaps && [`Text may be missing on ${plural(gaps, "page")}.`, "bad"],
      doubts && [`${plural(doubts, "page")} to look at.`, "doubt"],
      checked && [`${checked} of ${this.total} checked.`, "good"],
    ].filter(Boolean);
  }
}
