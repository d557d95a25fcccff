// What this person has changed. A save holds only that, each change with the version that it was made on.
// An "identity" says which block a change is for, and a "value" is that block's text and, if it is changed, its type.

const { about, versions, taken, corrections } = JSON.parse(document.body.dataset.corrections);
const { version } = document.body.dataset;
const card = frameElement?.card; // Set if the upload page shows this page in a frame. It then does the saving.
const changes = card?.changes ?? new Changes(versions);
const keyOf = (one) => JSON.stringify([one.version ?? null, one.page, one.block, one.was]);
const inForce = new Map(corrections.map((one) => [keyOf(one), one]));
let pending = []; // The changes that this page's text does not have yet.
let pendingAt = new Map();

// A saved change counts as unsaved again if a later run has rebuilt this page without it.
const isSaved = (one) => [version, ON_THE_SERVER].includes(one.savedIn);
const isAdded = ({ block }) => /^p\d+-a/.test(block);
const isSame = (one, other) => one.text === other.text && (one.type ?? null) === (other.type ?? null);
const madeOn = (change) => ({ text: change.made_on, type: change.made_on_type });
const asMadeOn = ({ text, type }) => ({ made_on: text, made_on_type: type });

// Page numbers shift when a folder's files change, so an older change is matched by its file and its page in that file.
const spotOf = (one) => JSON.stringify(["moved", one.file, one.page_in_file, one.block.split("-")[1], one.was]);
const isOfThisVersion = (one) => one.owner === changes.owners.at(-1);

function identityOn({ number, file, pageInFile }, block, was) {
  return { page: number, block, was, file, page_in_file: pageInFile };
}

function changesTo(identity) {
  const own = [keyOf(identity), spotOf(identity)].flatMap((key) => pendingAt.get(key) ?? []);
  return own.sort((one, other) => one.time - other.time);
}

// Returns a block's latest value on record, or undefined if nobody has changed it.
function recorded(identity) {
  const last = changesTo(identity).at(-1) ?? inForce.get(keyOf(identity));
  return last && { text: last.text, type: last.type };
}

function refresh() {
  pending = changes.all();
  pendingAt = Map.groupBy(pending, (one) => (isOfThisVersion(one) ? keyOf(one) : spotOf(one)));
  const unsaved = pending.filter((one) => !isSaved(one)).length;
  byId("save").textContent = unsaved ? `Save (${unsaved})` : "Save";
  byId("save").classList.toggle("primary", unsaved > 0);
  byId("save").disabled = pending.length === 0;
  onbeforeunload = unsaved ? (event) => event.preventDefault() : null;
  for (const line of all("footer li")) {
    const one = JSON.parse(line.dataset.correction);
    line.hidden = changesTo(one).some((change) => isSame(change, one) || isSame(madeOn(change), one));
  }
}

// One editing session of a block. Each keystroke is stored, so that leaving the page loses nothing.
class Edit {
  constructor(identity, shown) {
    Object.assign(this, { identity, shown, madeOn: recorded(identity) ?? { text: identity.was } });
  }

  // The stored change. It is gone if a run has taken it, or another tab has merged it into its own.
  get stored() {
    return changes.all().find((one) => one.id === this.change?.id);
  }

  cancel(before) {
    if (this.stored) this.finish(before);
  }

  set({ text, type }) {
    const { stored } = this;
    if (this.change && (!stored || stored.isSent)) {
      this.madeOn = this.shown = this.change;
      this.change = null;
    }
    if (!isSame({ text, type }, this.shown)) {
      this.change = changes.put({ ...this.identity, ...this.change, ...asMadeOn(this.madeOn), text, type });
    } else if (this.change) {
      changes.remove(this.change);
      this.change = null;
    }
    refresh();
  }

  // Ends the session. Its change merges with an unsent one before it, and both go if they cancel out.
  finish(value) {
    this.set(value);
    const [last, own] = changesTo(this.identity).slice(-2);
    if (!own || own.id !== this.change?.id || last.isSent || !isOfThisVersion(last) || !isSame(last, madeOn(own))) return;
    if (isSame(own, madeOn(last))) changes.remove(own);
    else changes.put({ ...own, ...asMadeOn(madeOn(last)), time: last.time });
    changes.remove(last);
    refresh();
  }
}

// ---- Pages that have been checked. A page's mark is a change like any other, whose `was` names the reading.

const CHECKED = "checked";
const markOf = ({ facts }) => identityOn(facts, `p${facts.number}-${CHECKED}`, facts.reading);
const isChecked = (entry) => recorded(markOf(entry))?.text === CHECKED;

// Shows which pages are checked, and returns a sentence about that.
function showProgress() {
  for (const entry of entries) {
    entry.classList.toggle("doubtful", !entry.classList.toggle("done", isChecked(entry)) && entry.facts.is_doubtful);
  }
  const [done, doubtful] = [".done", ".doubtful"].map((name) => entries.filter((entry) => entry.matches(name)).length);
  const isDone = state.entry?.matches(".done") ?? false;
  byId("check").ariaPressed = isDone;
  state.page?.classList.toggle("done", isDone);
  byId("progress").value = done;
  return (byId("progress-text").textContent = `${done} of ${entries.length} checked, ${doubtful || "none"} doubtful.`);
}

function toggleChecked() {
  const identity = markOf(state.entry);
  const [now, wanted] = isChecked(state.entry) ? [CHECKED, identity.was] : [identity.was, CHECKED];
  new Edit(identity, { text: now }).finish({ text: wanted });
  const progress = showProgress();
  say(`${progress} ${entries.some((one) => one.matches(".doubtful")) ? "Press d for the next one." : "Save when you are done."}`);
  filter();
}

// ---- Saving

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
  const { text, type, id, ...identity } = JSON.parse(target.closest("li").dataset.correction);
  const standing = target.closest("#conflicts") ? inForce.get(keyOf(identity)) : { text: identity.was };
  const [seen, wanted] = target.matches(".use") ? [standing, { text, type }] : [{ text, type }, standing];
  changes.put({ ...identity, ...asMadeOn(seen), text: wanted.text, type: wanted.type });
  refreshPage();
}

if (!card) changes.migrateEditList(about.sha256, (one) => inForce.get(keyOf(one))?.text !== one.text);
changes.all().filter((one) => taken.includes(one.id)).forEach((one) => changes.remove(one));
