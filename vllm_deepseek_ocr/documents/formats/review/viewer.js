// Shows one page at a time. It runs while the pages of a long document are still being loaded.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const entries = all("#entries a");
const numberOf = (entry) => Number(entry.hash.slice("#page-".length));
const state = { entry: null, page: null, item: null, zoom: 1, whenShown: null };

function say(text) {
  byId("message").textContent = text;
}

// ---- Pages

function pageOf(entry) {
  const page = byId(entry.hash.slice(1));
  return page?.nextElementSibling ? page : null; // Otherwise it is only partly loaded.
}

function show(entry, whenShown = null) {
  if (!entry) return;
  state.entry?.removeAttribute("aria-current");
  Object.assign(state, { entry, whenShown });
  entry.setAttribute("aria-current", "page");
  entry.scrollIntoView({ block: "nearest" });
  byId("page-number").value = numberOf(entry);
  byId("show-list").ariaExpanded = "false";
  clearTimeout(state.addressTimer); // Browsers refuse too many changes of address.
  state.addressTimer = setTimeout(() => history.replaceState(null, "", entry.hash), 100);
  showWhenLoaded();
}

function showWhenLoaded() {
  const page = pageOf(state.entry);
  if (!page && document.readyState === "loading") {
    say(`Loading page ${numberOf(state.entry)}…`);
    setTimeout(showWhenLoaded, 50);
    return;
  }
  say(page ? "" : "This file is cut short before that page.");
  if (page !== state.page) {
    choose(null);
    if (state.page) state.page.hidden = true;
    state.page?.querySelector("img")?.removeAttribute("src");
    state.page = page;
    if (page) open(page);
  }
  const { whenShown } = state;
  state.whenShown = null;
  if (page) whenShown?.();
}

function open(page) {
  page.hidden = false;
  page.style.setProperty("--zoom", state.zoom);
  const image = page.querySelector("img");
  if (image) {
    image.onload = () => all("[data-boxes]:empty", page).forEach((one) => drawFigure(one, image));
    image.src = image.dataset.src;
  }
  document.dispatchEvent(new CustomEvent("page-opened"));
}

function drawFigure(block, image) {
  const scale = image.naturalWidth / block.closest(".page").dataset.width;
  for (const box of JSON.parse(block.dataset.boxes)) {
    const [left, top, right, bottom] = box.map((edge) => edge * scale);
    const size = { width: Math.max(1, right - left), height: Math.max(1, bottom - top) };
    const canvas = Object.assign(document.createElement("canvas"), size, { role: "img", ariaLabel: "A figure" });
    canvas.getContext("2d").drawImage(image, -left, -top);
    block.append(canvas);
  }
}

function neighbour(step, isWanted = (entry) => !entry.hidden) {
  const index = entries.indexOf(state.entry);
  return (step > 0 ? entries.slice(index + 1) : entries.slice(0, index).reverse()).find(isWanted);
}

function showHash() {
  const entry = entries.find((one) => one.hash === location.hash) ?? state.entry ?? entries[0];
  if (entry !== state.entry) show(entry);
}

// Hides the entries that do not match. The current page stays open, so that the reader keeps their place.
function filter() {
  const words = byId("search").value.trim().toLowerCase();
  const hasWords = (entry) => pageOf(entry)?.lastElementChild.textContent.toLowerCase().includes(words);
  for (const entry of entries) {
    const isLeftOut = byId("only-doubtful").checked && !entry.matches(".doubtful");
    entry.hidden = isLeftOut || (words !== "" && !hasWords(entry));
  }
  state.entry.scrollIntoView({ block: "nearest" });
}

// ---- Blocks and findings

function itemAt(target) {
  const name = target.closest?.(".box")?.dataset.for;
  return name ? state.page.querySelector(`[data-name="${name}"]`) : target.closest?.(".item");
}

function boxesOf(item) {
  return item ? all(`[data-for="${item.dataset.name}"]`, item.closest(".page")) : [];
}

function mark(item, name) {
  if (state.page) all(`.${name}`, state.page).forEach((one) => one.classList.remove(name));
  if (item) [item, ...boxesOf(item)].forEach((one) => one.classList.add(name));
}

function choose(item, clicked = null) {
  mark(item, "chosen");
  state.item = item;
  byId("edit").disabled = item?.dataset.text === undefined;
  if (!item) return;
  if (!clicked?.matches(".box")) reveal(boxesOf(item)[0]);
  if (!item.contains(clicked)) {
    reveal(item);
    item.focus({ preventScroll: true });
  }
}

// Scrolls an element that is out of view to the middle of its pane, or to its start if it is larger.
function reveal(element) {
  if (!element) return;
  const pane = element.closest(".viewer, .reading");
  const [own, room] = [element, pane].map((one) => one.getBoundingClientRect());
  const shift = (start, length, paneStart, paneLength) =>
    start >= paneStart && start + length <= paneStart + paneLength
      ? 0
      : start - paneStart - Math.max(8, (paneLength - length) / 2);
  pane.scrollBy(shift(own.x, own.width, room.x, pane.clientWidth), shift(own.y, own.height, room.y, pane.clientHeight));
}

// Chooses the next or previous item, going on to the nearest wanted page. Returns whether there was one.
function step(selector, by, isWanted) {
  const end = () => all(selector, state.page).at(by > 0 ? 0 : -1);
  const items = state.page ? all(selector, state.page) : [];
  const next = items.includes(state.item) ? items[items.indexOf(state.item) + by] : state.page && end();
  const entry = next ? null : neighbour(by, isWanted);
  if (next) choose(next);
  show(entry, () => choose(end()));
  return Boolean(next || entry);
}

function stepFinding(by) {
  if (!step(".item.finding", by, (entry) => entry.dataset.findings > 0)) say("No further findings.");
}

function stepDoubtful(by) {
  const entry = neighbour(by, (one) => one.matches(".doubtful"));
  entry ? show(entry) : say("No further doubtful pages.");
}

// Zooms the picture around a point of the window, or else around the middle of the pane.
function zoom(factor, x, y) {
  const pane = state.page?.querySelector(".viewer");
  const picture = pane?.querySelector(".picture");
  if (!picture) return;
  const [room, before] = [pane, picture].map((one) => one.getBoundingClientRect());
  const point = [x ?? room.x + room.width / 2, y ?? room.y + room.height / 2];
  state.zoom = Math.min(12, Math.max(0.3, state.zoom * factor));
  state.page.style.setProperty("--zoom", state.zoom);
  byId("zoom-fit").textContent = `${Math.round(100 * state.zoom)}%`;
  const after = picture.getBoundingClientRect();
  const grown = after.width / before.width;
  pane.scrollBy(after.x + (point[0] - before.x) * grown - point[0], after.y + (point[1] - before.y) * grown - point[1]);
  if (x === undefined) reveal(boxesOf(state.item)[0]);
}

// ---- Controls

const buttons = {
  "last-page": () => show(neighbour(-1)),
  "next-page": () => show(neighbour(1)),
  "last-finding": () => stepFinding(-1),
  "next-finding": () => stepFinding(1),
  "zoom-in": () => zoom(1.4),
  "zoom-out": () => zoom(1 / 1.4),
  "zoom-fit": () => zoom(1 / state.zoom),
  "show-list": () => {
    byId("show-list").ariaExpanded = byId("show-list").ariaExpanded !== "true";
    state.entry.scrollIntoView({ block: "center" });
  },
};
const keys = {
  "ArrowLeft p": buttons["last-page"],
  "ArrowRight n": buttons["next-page"],
  "ArrowUp k": () => step(".block", -1),
  "ArrowDown j": () => step(".block", 1),
  Home: () => show(entries[0]),
  End: () => show(entries.at(-1)),
  f: buttons["next-finding"],
  F: buttons["last-finding"],
  d: () => stepDoubtful(1),
  D: () => stepDoubtful(-1),
  "+ =": buttons["zoom-in"],
  "-": buttons["zoom-out"],
  0: buttons["zoom-fit"],
  g: () => byId("page-number").select(),
  "/": () => byId("search").focus(),
  "?": () => byId("help").togglePopover(),
  "e Enter": () => byId("edit").click(),
  s: () => byId("save").click(),
};

for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
for (const id of ["search", "only-doubtful"]) byId(id).addEventListener("input", filter);
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") show(neighbour(1) ?? entries.find((entry) => !entry.hidden));
});
byId("page-number").addEventListener("focus", (event) => event.target.select());
byId("page-number").addEventListener("change", ({ target }) => {
  show(entries.find((entry) => numberOf(entry) >= Number(target.value)) ?? entries.at(-1));
  target.blur();
});
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape" && target.matches("input")) target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("textarea, input:not([type=checkbox])")) return;
  if (key === "Enter" && target.matches("button, a, summary")) return;
  if (event.shiftKey && key.startsWith("Arrow")) return; // With Shift, they scroll and select.
  const action = Object.entries(keys).find(([names]) => names.split(" ").includes(key))?.[1];
  if (action) {
    event.preventDefault();
    action();
  }
});
document.addEventListener("click", ({ target }) => {
  if (target.closest("#entries a")) byId("show-list").ariaExpanded = "false";
  const item = itemAt(target);
  if (item) choose(item, target);
});
document.addEventListener("mouseover", ({ target }) => mark(itemAt(target), "hovered"));
document.addEventListener("wheel", (event) => {
  if (event.ctrlKey && event.target.closest(".viewer")) {
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15, event.clientX, event.clientY);
  }
}, { passive: false });
addEventListener("hashchange", showHash);
setTimeout(showHash);
