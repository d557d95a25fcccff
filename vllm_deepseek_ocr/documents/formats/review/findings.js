// Shows each finding in its place in the text, and turns it round. `Spot` in findings.py describes its data.

const spotIn = (finding) => (finding.spot ??= JSON.parse(finding.dataset.finding));
const findingsOfPage = () => all(".findings .finding", state.page);

// Returns which of a spot's two versions its block has now, and where. It is null if the block has neither.
function versionIn(spot) {
  const block = blockWith(spot.block);
  const [text, original] = block ? [contentOf(block).text, identityOf(block).was] : ["", ""];
  const isUnplaced = !spot.is_new && !spot.now && spot.other === null;
  const found = (isUnplaced ? [] : ["now", "other"])
    .filter((name) => spot[name] !== null)
    .map((name) => ({ name, length: spot[name].length, ...locate(text, spot[name], original, spot.start, spot.start + spot.now.length) }))
    .filter((one) => one.score);
  return found.sort((one, other) => other.score - one.score || other.length - one.length)[0] ?? null;
}

function markFindings(block) {
  for (const finding of findingsOfPage().filter((one) => spotIn(one).block === block.dataset.id)) {
    const found = versionIn(spotIn(finding));
    const className = `found${finding.matches(".repaired") ? " repaired" : ""}${finding === state.finding ? " open" : ""}`;
    if (found) markSource(block.firstElementChild, contentOf(block).text, found.at, found.at + found.length, { className, finding });
  }
}

const marksOf = (finding) => all("mark.found", state.page).filter((one) => one.finding === finding);

// Opens the note of the chosen finding, and says there which version the document has.
function showFinding() {
  const { finding } = state;
  mark(finding ? [finding, ...boxesOf(finding), ...marksOf(finding)] : [], "open");
  if (!finding) return;
  const spot = spotIn(finding);
  const found = versionIn(spot);
  const used = found && ((found.name === "now") === spot.repaired ? "page" : "model");
  for (const line of all(".version", finding)) {
    line.querySelector(".is-used").hidden = line.dataset.version !== used;
    line.querySelector(".take").hidden = !used || line.dataset.version === used || spot.other === null;
  }
  const isMissing = spot.is_new && found?.name === "now";
  const isTyped = !found && (spot.is_new || blockWith(spot.block)?.matches(".corrected"));
  finding.querySelector(".correct").textContent = isMissing ? "Type it in" : "Edit";
  const advice = isMissing ? "No block has this text." : isTyped ? "The document has a corrected text here." : "";
  const isByHand = !found || spot.other === null;
  finding.querySelector(".advice").textContent = advice || (isByHand ? "Compare it with the page, and edit it if it is wrong." : "");
}

function chooseFinding(finding) {
  state.finding = finding;
  showFinding();
  if (!finding) return;
  say("");
  const spot = spotIn(finding);
  const block = blockWith(spot.block);
  choose(block?.hidden ? null : block);
  byId("edit").disabled = false;
  reveal(marksOf(finding)[0] ?? (state.block ? null : blockBefore(spot.box)));
  reveal(boxesOf(finding)[0]);
}

function stepFinding(by) {
  const isOpen = (entry) => entry.facts.findings > 0 && !entry.matches(".done");
  if (!step(".findings .finding", state.finding, by, chooseFinding, isOpen)) say("No further findings on pages that are not checked.");
}

// Returns the block that a finding is in, after adding it if its text has none.
function blockFor({ block, box, is_new }) {
  return blockWith(block) ?? (is_new ? addBlock(block, box, blockBefore(box)?.dataset.id ?? "") : null);
}

function takeOtherVersion() {
  if (!state.finding) return say("Choose a finding first: press f.");
  const spot = spotIn(state.finding);
  const { editor } = blockWith(spot.block) ?? {};
  editor?.close(editor.value);
  const found = versionIn(spot);
  if (!found || spot.other === null) return say("There is no other version to take here. Press e to correct the text.");
  const block = blockFor(spot);
  const { text } = contentOf(block);
  setText(block, text.slice(0, found.at) + spot[found.name === "now" ? "other" : "now"] + text.slice(found.at + found.length));
  chooseFinding(state.finding);
}

function editFinding() {
  const spot = spotIn(state.finding);
  const [found, block] = [versionIn(spot), blockFor(spot)];
  const editor = block && editorOf(block);
  found ? editor?.select(found.at, found.at + found.length) : editor?.focus(0);
}

// Edits the chosen block: at the cell that was clicked, or else at the chosen finding if that is in it.
function editChosen() {
  if (state.cell >= 0) return editorOf(state.block).focus(state.cell);
  const isAtFinding = state.finding && (!state.block || spotIn(state.finding).block === state.block.dataset.id);
  if (isAtFinding) editFinding();
  else if (state.block) editorOf(state.block).focus(0);
}

document.addEventListener("page-left", () => chooseFinding(null));
