// Shows an extracted value where it is printed.

const fieldButtons = all("#fields button");
const evidenceBox = make("div", { className: "evidence" });

function showField(button) {
  const { page, block, box } = JSON.parse(button.dataset.evidence);
  fieldButtons.forEach((one) => (one.ariaCurrent = one === button || null));
  button.scrollIntoView({ block: "nearest" });
  show(entries.find((entry) => entry.facts.number === page), () => {
    choose(blockWith(block ?? ""));
    place(evidenceBox, box);
    state.page.querySelector(".picture")?.append(evidenceBox);
    if (evidenceBox.isConnected) reveal(evidenceBox);
    say(`${button.querySelector("small").textContent}: ${button.querySelector("bdi").textContent}`);
  });
}

function stepField(by) {
  const index = fieldButtons.findIndex((one) => one.ariaCurrent);
  if (fieldButtons.length) showField(fieldButtons.at(index < 0 ? Math.min(0, by) : (index + by) % fieldButtons.length));
}

for (const button of fieldButtons) button.addEventListener("click", () => showField(button));
document.addEventListener("page-left", () => evidenceBox.remove());
