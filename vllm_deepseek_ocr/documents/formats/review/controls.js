// The buttons, the keys and the mouse.

const buttons = {
  "last-page": () => show(neighbour(-1)),
  "next-page": () => show(neighbour(1)),
  "last-finding": () => stepFinding(-1),
  "next-finding": () => stepFinding(1),
  "last-block": () => step(".block:not([hidden])", state.block, -1, choose),
  "next-block": () => step(".block:not([hidden])", state.block, 1, choose),
  "zoom-in": () => zoom(1.4),
  "zoom-out": () => zoom(1 / 1.4),
  "zoom-fit": () => zoom(1 / state.zoom),
  "show-list": () => showList(byId("show-list").ariaExpanded !== "true"),
  edit: editChosen,
  add: toggleDrawing,
  check: toggleChecked,
  save,
};
const keys = {
  "ArrowLeft p": buttons["last-page"],
  "ArrowRight n": buttons["next-page"],
  "ArrowUp k": buttons["last-block"],
  "ArrowDown j": buttons["next-block"],
  "Shift+ArrowLeft": () => scroll(-1, 0),
  "Shift+ArrowRight": () => scroll(1, 0),
  "Shift+ArrowUp": () => scroll(0, -1),
  "Shift+ArrowDown": () => scroll(0, 1),
  Home: () => show(entries[0]),
  End: () => show(entries.at(-1)),
  f: buttons["next-finding"],
  F: buttons["last-finding"],
  t: takeOtherVersion,
  v: () => stepField(1),
  V: () => stepField(-1),
  d: () => stepDoubtful(1),
  D: () => stepDoubtful(-1),
  "+ =": buttons["zoom-in"],
  "-": buttons["zoom-out"],
  0: buttons["zoom-fit"],
  g: () => byId("page-number").select(),
  "/": () => (showList(true), byId("search").select()),
  "?": () => byId("help").togglePopover(),
  "e Enter": editChosen,
  a: toggleDrawing,
  c: toggleChecked,
  s: () => byId("save").click(),
  i: () => byId("back").click(),
};

// Esc closes the innermost thing that is open, and at last the review itself if it is in the upload page.
function closeInnermost(target) {
  const isListOpen = byId("show-list").ariaExpanded === "true" && byId("show-list").checkVisibility();
  const { editor } = state.page?.querySelector(".block:has(.editor)") ?? {};
  showList(false);
  if (target.matches("input")) target.blur();
  else if (isListOpen) byId("show-list").focus();
  else if (editor) editor.close(editor.value);
  else card?.close();
}

function press(event) {
  const { key, target } = event;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || target.closest(".editor")) return;
  if (key === "Escape" && byId("help").matches(":popover-open")) return; // The browser closes that.
  if (drawing && drawWithKey(event)) return event.preventDefault();
  if (key === "Escape") return closeInnermost(target);
  if (target.matches("input:not([type=checkbox])") || (key === "Enter" && target.matches("button, a, summary"))) return;
  const name = event.shiftKey && key.startsWith("Arrow") ? `Shift+${key}` : key;
  const action = Object.entries(keys).find(([names]) => names.split(" ").includes(name))?.[1];
  if (action) {
    event.preventDefault();
    action();
  }
}

function click({ target }) {
  if (drawing && target.closest(".picture")) return;
  if (target.closest("#entries a")) showList(false);
  if (target.closest(".finding .take")) return takeOtherVersion();
  if (target.closest(".finding .correct")) return editFinding();
  const name = target.closest(".box.finding")?.dataset.for;
  if (name) return chooseFinding(state.page.querySelector(`.finding[data-name="${name}"]`));
  const block = blockAt(target);
  if (block) choose(block, { clicked: target });
  state.finding = target.closest("mark")?.finding ?? state.finding;
  if (block) showFinding();
}

for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", () => action());
for (const button of all("footer li button")) button.addEventListener("click", settle);
byId("only-doubtful").addEventListener("input", filter);
byId("search").addEventListener("input", () => {
  refreshPage();
  filter();
  reveal(state.page?.querySelector("mark.match"));
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && searched()) stepMatch(event.shiftKey ? -1 : 1);
});
byId("page-number").addEventListener("focus", (event) => event.target.select());
byId("page-number").addEventListener("change", ({ target }) => {
  show(entries.find((entry) => entry.facts.number >= Number(target.value)) ?? entries.at(-1));
  target.blur();
});
document.addEventListener("keydown", press);
document.addEventListener("click", click);
document.addEventListener("dblclick", editAt);
document.addEventListener("mouseover", ({ target }) => mark([blockAt(target), ...boxesOf(blockAt(target))], "hovered"));
document.addEventListener("wheel", (event) => {
  if (event.ctrlKey && event.target.closest(".viewer")) {
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15, event.clientX, event.clientY);
  }
}, { passive: false });
document.addEventListener("page-opened", refreshPage);
addEventListener("storage", refreshPage); // Another tab has changed something.
addEventListener("resize", () => state.page && all(".block", state.page).forEach(fit));
addEventListener("hashchange", showHash);

// A shard's index names itself in its links.
const indexName = new URLSearchParams(location.search).get("from")?.match(/^index-\d+-of-\d+\.html$/)?.[0];
if (indexName) byId("back").href = new URL(indexName, byId("back").href);
if (card) byId("back").onclick = (event) => (event.preventDefault(), card.close());
byId("how-to-apply").hidden = Boolean(card);
refreshPage();
setTimeout(showHash);
