// Shows one page at a time. It runs while the pages of a long document are still being loaded.

const entries = all("#entries a");
const firstPages = new Map(); // Of each file, in a folder that is one document.
for (const entry of entries) {
  const facts = (entry.facts = JSON.parse(entry.dataset.page));
  if (!firstPages.has(facts.file)) firstPages.set(facts.file, facts.file ? facts.number : 1);
  facts.pageInFile = facts.number - firstPages.get(facts.file) + 1;
}
const state = { entry: null, page: null, facts: null, block: null, cell: -1, finding: null, zoom: 1, whenShown: null };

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
  byId("page-number").value = entry.facts.number;
  showList(false);
  clearTimeout(state.addressTimer); // Browsers refuse too many changes of address.
  state.addressTimer = setTimeout(() => history.replaceState(null, "", entry.hash), 100);
  showWhenLoaded();
}

function showWhenLoaded() {
  const page = pageOf(state.entry);
  if (!page && document.readyState === "loading") {
    say(`Loading page ${state.entry.facts.number}…`);
    setTimeout(showWhenLoaded, 50);
    return;
  }
  say(page ? "" : "This file is cut short before that page.");
  if (page !== state.page) {
    if (state.page) leave(state.page);
    Object.assign(state, { page, facts: state.entry.facts });
    if (page) open(page);
  }
  const { whenShown } = state;
  state.whenShown = null;
  if (page) whenShown?.();
}

function leave(page) {
  document.dispatchEvent(new CustomEvent("page-left"));
  choose(null);
  page.hidden = true;
  page.querySelector("img")?.removeAttribute("src");
}

function open(page) {
  page.hidden = false;
  page.style.setProperty("--zoom", state.zoom);
  for (const box of all(".box", page)) place(box, JSON.parse(box.dataset.box));
  const image = page.querySelector("img");
  if (image) {
    image.onload = () => all(".block.figure:not(:has(.editor))", page).forEach(display);
    image.src = image.dataset.src;
  }
  document.dispatchEvent(new CustomEvent("page-opened"));
}

// Puts an element on the picture, at a box in the page's pixels.
function place(element, [left, top, right, bottom]) {
  const [across, down] = [state.facts.width, state.facts.height].map((side) => (length) => `${(100 * length) / side}%`);
  Object.assign(element.style, { left: across(left), top: down(top), width: across(right - left), height: down(bottom - top) });
  element.style.setProperty("--to-edge", `${(-100 * left) / Math.max(1, right - left)}%`); // A finding's number stands there.
  element.dataset.box = JSON.stringify([left, top, right, bottom]);
}

function neighbour(step, isWanted = (entry) => !entry.hidden) {
  const index = entries.indexOf(state.entry);
  return (step > 0 ? entries.slice(index + 1) : entries.slice(0, index).reverse()).find(isWanted);
}

function showHash() {
  const entry = entries.find((one) => one.hash === location.hash) ?? state.entry ?? entries[0];
  if (entry !== state.entry) show(entry);
}

// In a narrow window, the list of pages opens over the page.
function showList(isShown) {
  byId("show-list").ariaExpanded = isShown;
  if (isShown) state.entry.scrollIntoView({ block: "center" });
}

// ---- Searching

const searched = () => byId("search").value.trim();

// Hides the entries that do not match. The current page stays open, so that the reader keeps their place.
function filter() {
  const pattern = searchFor(searched());
  const has = (entry) => (pageOf(entry)?.querySelector(".reading").textContent ?? "").search(pattern) >= 0;
  for (const entry of entries) {
    entry.hidden = (byId("only-doubtful").checked && !entry.matches(".doubtful")) || (searched() !== "" && !has(entry));
  }
  const count = entries.filter((entry) => !entry.hidden).length;
  const pages = `${count || "No"} ${byId("only-doubtful").checked ? "doubtful " : ""}page${count > 1 ? "s have" : " has"} this.`;
  byId("matches").textContent = searched() ? pages : "";
  state.entry.scrollIntoView({ block: "nearest" });
}

function stepMatch(by) {
  const go = (match) => {
    if (!match) return;
    choose(match.closest(".block"), { keepsFocus: true });
    mark([match], "current");
    reveal(match);
  };
  const matches = () => all("mark.match", state.page);
  const index = matches().findIndex((one) => one.matches(".current"));
  const next = index < 0 ? matches().at(by > 0 ? 0 : -1) : matches()[index + by];
  const listed = entries.filter((entry) => !entry.hidden);
  next ? show(state.entry, () => go(next)) : show(neighbour(by) ?? listed.at(by > 0 ? 0 : -1), () => go(matches().at(by > 0 ? 0 : -1)));
}

// ---- Blocks

function blockAt(target) {
  const name = target.closest?.(".box")?.dataset.for;
  return name ? state.page.querySelector(`.block[data-name="${name}"]`) : target.closest?.(".block");
}

const cellIndex = (block, target) => all("td, th", block).indexOf(target?.closest("td, th"));

// Returns the boxes on the picture of a block or a finding.
function boxesOf(item) {
  return item ? all(`.box[data-for="${item.dataset.name}"]`, item.closest(".page")) : [];
}

// Gives a class to these elements, and takes it from the page's others.
function mark(elements, name) {
  if (state.page) all(`.${name}`, state.page).forEach((one) => one.classList.remove(name));
  elements.forEach((one) => one?.classList.add(name));
}

function choose(block, { clicked = null, keepsFocus = false } = {}) {
  mark([block, ...boxesOf(block)], "chosen");
  Object.assign(state, { block, cell: block && !clicked?.closest("mark.found") ? cellIndex(block, clicked) : -1 });
  byId("edit").disabled = !block;
  if (!block) return;
  if (!clicked?.matches(".box")) reveal(boxesOf(block)[0]);
  if (block.contains(clicked)) return;
  reveal(block);
  if (!keepsFocus && !block.querySelector(".editor")) block.focus({ preventScroll: true });
}

// Scrolls an element that is out of view to the middle of each pane around it, or to its start if it is larger.
function reveal(element) {
  const shift = (start, length, paneStart, paneLength) =>
    start >= paneStart && start + length <= paneStart + paneLength ? 0 : start - paneStart - Math.max(8, (paneLength - length) / 2);
  for (let pane = element; (pane = pane?.parentElement?.closest(".content, .viewer, .reading")); ) {
    const [own, room] = [element, pane].map((one) => one.getBoundingClientRect());
    pane.scrollBy(shift(own.x, own.width, room.x, pane.clientWidth), shift(own.y, own.height, room.y, pane.clientHeight));
  }
}

// Goes from `current` to the next or previous item, on this page or the nearest wanted one. Returns whether there was one.
function step(selector, current, by, go, isWanted) {
  const end = () => all(selector, state.page).at(by > 0 ? 0 : -1);
  const items = state.page ? all(selector, state.page) : [];
  const next = items.includes(current) ? items[items.indexOf(current) + by] : state.page && end();
  const entry = next ? null : neighbour(by, isWanted);
  if (next) go(next);
  show(entry, () => go(end()));
  return Boolean(next || entry);
}

function stepDoubtful(by) {
  const doubtful = entries.filter((one) => one.matches(".doubtful"));
  const entry = neighbour(by, (one) => one.matches(".doubtful")) ?? doubtful.at(by > 0 ? 0 : -1);
  entry ? show(entry) : say("No page is doubtful.");
}

// ---- The picture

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
  if (x === undefined) reveal(state.page.querySelector(".box.finding.open") ?? boxesOf(state.block)[0]);
}

// Scrolls the picture. Sideways, it also scrolls the chosen block, or else all that are too wide.
function scroll(right, down) {
  const STEP = 80;
  const wide = state.block ? [state.block] : all(".block.wide", state.page);
  state.page.querySelector(".viewer").scrollBy(STEP * right, STEP * down);
  for (const block of wide) block.querySelector(".content").scrollBy(STEP * right, 0);
}
