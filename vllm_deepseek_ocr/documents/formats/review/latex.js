// Draws what a person has typed, until a run renders it in full. It knows the usual LaTeX, and shows the rest as it is.

const SYMBOLS = JSON.parse(document.body.dataset.symbols);
const ACCENTS = { hat: "^", widehat: "^", tilde: "~", widetilde: "~", bar: "¯", overline: "¯", vec: "→", dot: "˙", ddot: "¨" };
const FENCES = { pmatrix: "()", bmatrix: "[]", Bmatrix: "{}", vmatrix: "||", Vmatrix: "‖‖", cases: "{" };
const SPACES = { ",": 0.17, ":": 0.22, ";": 0.28, " ": 0.25, "!": 0, quad: 1, qquad: 2 }; // In ems.
const FONTS = { mathbf: "bold 1em math", boldsymbol: "bold 1em math", mathsf: "1em sans-serif", mathtt: "1em monospace" };

function math(tag, children = [], attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

class Latex {
  constructor(source) {
    this.tokens = source.match(/\\(?:begin|end|text\w*|operatorname|tag)\s*\{[^{}]*\}|\\[A-Za-z]+|\\.|\S/gsu) ?? [];
  }

  // Reads up to a token that `ends`, and leaves that one.
  row(ends = /^\}$/) {
    const parts = [];
    while (this.tokens.length && !ends.test(this.tokens[0])) parts.push(this.scripted());
    return math("mrow", parts);
  }

  group(ends = /^\}$/) {
    const row = this.row(ends);
    this.tokens.shift();
    return row;
  }

  scripted() {
    const [base, scripts] = [/^[_^]$/.test(this.tokens[0]) ? math("mrow") : this.atom(), {}];
    while (/^[_^]$/.test(this.tokens[0])) scripts[this.tokens.shift()] = this.atom();
    const tags = /^[∑∏⋃⋂]$|^(lim|max|min)$/.test(base.textContent) ? ["munder", "mover", "munderover"] : ["msub", "msup", "msubsup"];
    const given = [scripts._, scripts["^"]].filter(Boolean);
    return given.length ? math(tags[given.length === 2 ? 2 : scripts._ ? 0 : 1], [base, ...given]) : base;
  }

  atom() {
    const token = this.tokens.shift() ?? "";
    if (token === "{") return this.group();
    if (token.startsWith("\\")) return this.command(...token.slice(1).split(/\s*\{(.*)\}/s));
    return Latex.sign(token === "-" ? "−" : token);
  }

  static sign(text) {
    return /\p{L}/u.test(text) ? math("mi", [text]) : /\d/.test(text) ? math("mn", [text]) : math("mo", [text], { stretchy: false });
  }

  command(name, argument) {
    if (name === "begin") return this.table(argument);
    if (argument !== undefined) return math("mtext", [name === "tag" ? `\u2003(${argument})` : argument.replaceAll(" ", "\xa0")]);
    if (/^[dt]?frac$/.test(name)) return math("mfrac", [this.atom(), this.atom()]);
    if (name === "binom") return Latex.fenced("()", math("mfrac", [this.atom(), this.atom()], { linethickness: 0 }));
    if (name === "sqrt" && this.tokens[0] !== "[") return math("msqrt", [this.atom()]);
    if (name === "sqrt") return this.tokens.shift() && math("mroot", [this.group(/^\]$/), this.atom()].reverse());
    if (name === "left") return this.brackets();
    if (/^(bigg?[lr]?|displaystyle|(no)?limits|nonumber)$/i.test(name)) return math("mrow");
    if (/^math[a-z]+$|^boldsymbol$/.test(name)) return Latex.inFont(name, this.atom());
    if (Object.hasOwn(ACCENTS, name)) return math("mover", [this.atom(), math("mo", [ACCENTS[name]])], { accent: true });
    if (Object.hasOwn(SPACES, name)) return math("mspace", [], { width: `${SPACES[name]}em` });
    return Latex.sign(Object.hasOwn(SYMBOLS, name) ? SYMBOLS[name] : name);
  }

  brackets() {
    const [opening, inside] = [this.atom(), this.group(/^\\right$/)];
    return Latex.fenced([opening, this.atom()].map((one) => one.textContent.replace(".", "")), inside);
  }

  static fenced([opening = "", closing = ""], inside) {
    return math("mrow", [math("mo", [opening]), inside, math("mo", [closing])]);
  }

  static inFont(name, element) {
    for (const letter of [element, ...all("mi", element)]) letter.setAttribute("mathvariant", name === "mathit" ? "italic" : "normal");
    element.style.font = FONTS[name] ?? "";
    return element;
  }

  table(name = "") {
    if (name === "array") this.atom(); // Its columns' alignment.
    const rows = [[]];
    for (let end = "&"; end && !end.startsWith("\\end"); ) {
      rows.at(-1).push(math("mtd", [this.row(/^(&|\\\\|\\end.*)$/)]));
      if ((end = this.tokens.shift()) === "\\\\") rows.push([]);
    }
    return Latex.fenced(Object.hasOwn(FENCES, name) ? FENCES[name] : "", math("mtable", rows.map((cells) => math("mtr", cells))));
  }
}

function formulaOf(source, isDisplayed) {
  try {
    return math("math", [new Latex(source).row(/^$/)], { display: isDisplayed ? "block" : "inline" });
  } catch {
    return make("code", {}, source); // It is nested too deeply.
  }
}

const INLINE = new RegExp(
  [
    /\\\((?<inline>.+?)\\\)|(?<!\w)\$(?=\S)(?<dollar>[^$\n]+)(?<=\S)\$(?!\d)/,
    /\\\[(?<displayed>.+?)\\\]|\$\$(?<dollars>[^$]+)\$\$/,
    /<(?<tag>sub|sup|[bius])>(?<tagged>.*?)<\/\k<tag>>|\*\*(?<bold>[^*]+)\*\*|(?<![\w*])\*(?<italic>\w[^*\n]*)(?<=\S)\*/,
  ].map((part) => part.source).join("|"),
  "s",
);

// Returns the nodes that show a text with its formulas, emphasis and raised letters.
function inlineOf(text) {
  const nodes = [];
  for (let found; (found = text.match(INLINE)); text = text.slice(found.index + found[0].length)) {
    const { inline, dollar, displayed, dollars, tag, tagged, bold, italic } = found.groups;
    const latex = inline ?? dollar ?? displayed ?? dollars;
    const styled = () => make(tag ?? (bold ? "b" : "i"), {}, ...inlineOf(tagged ?? bold ?? italic));
    nodes.push(text.slice(0, found.index), latex ? formulaOf(latex, Boolean(displayed ?? dollars)) : styled());
  }
  return [...nodes, text];
}
