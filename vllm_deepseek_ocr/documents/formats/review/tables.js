// A table as rows of cells. Its text is the clean HTML of `to_html` in core/text/tables.py.

const CELL = /<(t[dh])\b([^>]*)>(.*?)<\/t[dh]>/gs;
const SIGNS = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "<br>": "\n" };
const decoded = (html) => html.replace(/&(?:amp|lt|gt);|<br>/g, (code) => SIGNS[code]);
const STYLE_OR_SIGN = /<\/?(?:sub|sup|[bius])>|[&<>\n]/g;
const encoded = (text) => text.replace(STYLE_OR_SIGN, (sign) => Object.keys(SIGNS).find((code) => SIGNS[code] === sign) ?? sign);
const newCell = (text = "") => ({ tag: "td", rowSpan: 1, colSpan: 1, text });

class Table {
  constructor(rows) {
    this.rows = rows;
  }

  static fromHtml(html) {
    const span = (attributes, name) => Number(attributes.match(`${name}="(\\d+)"`)?.[1] ?? 1);
    const cell = ([, tag, own, text]) => ({ tag, rowSpan: span(own, "rowspan"), colSpan: span(own, "colspan"), text: decoded(text) });
    return new Table(html.split("</tr>").map((row) => [...row.matchAll(CELL)].map(cell)).filter((row) => row.length));
  }

  // Each line is a row, whose cells are set apart by tabs, bars or wide spaces.
  static fromText(text) {
    const rows = text.trim().split(/\s*\n/).map((line) => line.split(/\t| *\| *| {2,}/));
    const width = Math.max(2, ...rows.map((row) => row.length));
    return new Table(rows.map((row) => Array.from({ length: width }, (_, column) => newCell(row[column]))));
  }

  get cells() {
    return this.rows.flat();
  }

  toHtml() {
    const span = (name, count) => (count > 1 ? ` ${name}="${count}"` : "");
    const cell = ({ tag, rowSpan, colSpan, text }) => `<${tag}${span("rowspan", rowSpan)}${span("colspan", colSpan)}>${encoded(text)}</${tag}>`;
    const rows = this.rows.map((row) => `<tr>${row.map(cell).join("")}</tr>`);
    return this.cells.some((one) => one.text) ? `<table>${rows.join("")}</table>` : "";
  }

  toText() {
    return this.rows.map((row) => row.map((cell) => cell.text).join("\t").trimEnd()).join("\n").trim();
  }

  toElement(contentOf) {
    const cell = (one) => make(one.tag, { rowSpan: one.rowSpan, colSpan: one.colSpan }, ...contentOf(one));
    return make("table", {}, ...this.rows.map((row) => make("tr", {}, ...row.map(cell))));
  }

  // Returns the cell at each row and column. A cell that spans is at several.
  grid() {
    const grid = this.rows.map(() => []);
    this.rows.forEach((row, top) => {
      for (const cell of row) {
        let left = 0;
        while (grid[top][left]) left += 1;
        for (const line of grid.slice(top, top + cell.rowSpan)) for (let step = 0; step < cell.colSpan; step += 1) line[left + step] ??= cell;
      }
    });
    const width = Math.max(...grid.map((line) => line.length));
    return grid.map((line) => Array.from({ length: width }, (_, column) => line[column] ?? newCell()));
  }

  // Changes the grid, and then gives each cell the spans that it has there.
  #reshape(change) {
    let grid = this.grid();
    grid = change(grid) ?? grid;
    const seen = new Set();
    const rowsOf = (cell) => grid.filter((line) => line.includes(cell));
    const starting = (line) => line.filter((cell) => !seen.has(cell) && seen.add(cell));
    // A row in which no cell starts cannot be written, so it goes.
    grid = grid.filter((line) => starting(line).length);
    seen.clear();
    this.rows = grid.map(starting);
    for (const cell of this.cells) {
      const own = rowsOf(cell);
      Object.assign(cell, { rowSpan: own.length, colSpan: own[0].filter((one) => one === cell).length });
    }
  }

  // Each of these takes the cell that the person is in, and returns the one to go on in.
  addRow(cell, isAbove = false) {
    let added;
    this.#reshape((grid) => {
      const at = this.rows.findIndex((row) => row.includes(cell)) + (isAbove ? 0 : cell.rowSpan);
      const line = grid[0].map((_, column) => (grid[at - 1]?.[column] === grid[at]?.[column] ? grid[at][column] : newCell()));
      added = line.find((one) => !grid[at]?.includes(one));
      grid.splice(at, 0, line);
    });
    return added;
  }

  removeRow(cell) {
    const at = this.rows.findIndex((row) => row.includes(cell));
    this.#reshape((grid) => (grid.length > 1 ? grid.toSpliced(at, 1) : [grid[0].map(() => newCell())]));
    return (this.rows[at] ?? this.rows.at(-1))[0];
  }

  addColumn(cell) {
    this.#reshape((grid) => {
      const at = grid.find((line) => line.includes(cell)).lastIndexOf(cell) + 1;
      return grid.map((line) => line.toSpliced(at, 0, line[at - 1] === line[at] ? line[at] : newCell()));
    });
    return this.cells[this.cells.indexOf(cell) + 1];
  }
}
