// The page around the cards: the key, adding files, downloading them all, and the review's window.

const cards = new Set();
const byId = (id) => document.getElementById(id);

// ---- The key

// Shows the key's form until the server accepts what is entered there.
function askForKey() {
  const [form, input, note] = [byId("key-form"), byId("key"), byId("key-note")];
  tell(note, server.key ? "The server no longer accepts the key that you gave." : "", "bad");
  form.hidden = false;
  input.focus();
  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      const key = input.value.trim();
      try {
        await patiently(() => tryKey(key), (fault) => tell(note, fault.message, "waiting"));
      } catch (fault) {
        input.select();
        return tell(note, fault.message, "bad");
      }
      storeKey((server.key = key));
      [form.hidden, input.value] = [true, ""];
      byId("choose").focus();
      resolve();
    };
  });
}

async function tryKey(key) {
  await fetchLimits({ key }).catch((fault) => {
    throw fault.code === 401 ? new Fault("wrong_key") : fault;
  });
}

// ---- The documents

// Makes a document's card, starts it, and returns it.
function startCard(about) {
  const card = new Card(about);
  cards.add(card);
  card.start();
  return card;
}

function addFiles(files) {
  const added = Date.now();
  const own = files.map((one) => startCard({ ...one, name: one.file.name, added }));
  byId("documents").prepend(...own.map((card) => card.element));
  const [first] = own;
  if (!first) return;
  first.one(".text").open = files.length === 1;
  if (server.newKey) return byId("key").focus();
  first.element.focus({ preventScroll: true });
  first.element.scrollIntoView({ block: "nearest" });
}

function droppedFiles({ items }) {
  const files = [...items].filter((item) => item.kind === "file");
  return files.map((item) => ({ file: item.getAsFile(), isFolder: item.webkitGetAsEntry()?.isDirectory }));
}

function removeCard(card) {
  (card.element.nextElementSibling ?? card.element.previousElementSibling ?? byId("choose")).focus();
  card.element.remove();
  cards.delete(card);
  tell(byId("notice"));
  showTotals();
}

const finished = () => [...cards].filter((card) => card.isDone);

function showTotals() {
  const done = finished().length;
  byId("totals").textContent = `${done} of ${plural(cards.size, "document")} done`;
  byId("everything").hidden = cards.size < 2;
  byId("download-all").disabled = done === 0;
  document.body.classList.toggle("has-documents", cards.size > 0);
}

// Downloads one zip, or several if the server limits their size. Returns how many documents they have, and the notes.
async function downloadZips(wanted, onWait) {
  const [path, remarks] = [`ocr/archive/${byId("all-format").value}`, []];
  let [count, zips] = [0, 0];
  for (let rest = wanted; rest.length; ) {
    const body = JSON.stringify(rest.map(({ id, password }) => ({ id, password })));
    const { content, notes, tried, left_out } = await patiently(() => askForFile(path, { method: "POST", body }), onWait);
    left_out.forEach((index) => rest[index].start()); // Its card then says what is wrong, or reads it again.
    if (tried > left_out.length) saveFile(content, ++zips > 1 ? `documents-${zips}.zip` : "documents.zip");
    count += tried - left_out.length;
    remarks.push(notes);
    rest = rest.slice(tried);
  }
  return { count, zips, remarks };
}

async function downloadAll() {
  const [button, note] = [byId("download-all"), byId("all-note")];
  if (button.ariaBusy) return;
  button.ariaBusy = true;
  tell(note, "Making the zip…", "waiting");
  try {
    await Promise.all(finished().map((card) => card.saveWhenPossible()));
    const wanted = finished();
    if (wanted.length === 0) return tell(note);
    const { count, zips, remarks } = await downloadZips(wanted, (fault) => tell(note, fault.message, "waiting"));
    const unsaved = wanted.filter((card) => card.unsaved.length).map((card) => `${card.name}: ${NOT_SAVED}`);
    const more = [...unsaved, ...remarks].join(" ").trim();
    const where = zips > 1 ? `, in ${zips} zips` : "";
    tell(note, `Downloaded ${count} of ${plural(cards.size, "document")}${where}. ${more}`, more ? "doubt" : "");
  } catch (fault) {
    tell(note, `The zip could not be made. ${fault.message}`, "bad");
  } finally {
    button.ariaBusy = null;
  }
}

// ---- The review, which has an entry in the history so that the Back button closes it

// A link to one of the review's pages must not add an entry of its own.
function followInPlace(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.defaultPrevented) return;
  event.preventDefault();
  event.currentTarget.location.replace(link.href);
}

function openReview(card, src) {
  if (byId("review").open) return; // Another document's was ready first.
  const frame = make("iframe", { src, title: `The pages of ${card.name} beside their text`, card });
  frame.onload = () => {
    frame.contentWindow.focus();
    frame.contentWindow.addEventListener("click", followInPlace);
  };
  byId("review").replaceChildren(frame);
  byId("review").showModal();
  if (history.state?.review) history.replaceState({ review: card.id }, "");
  else history.pushState({ review: card.id }, "");
}

byId("review").onclose = () => {
  const { card } = byId("review").querySelector("iframe");
  byId("review").replaceChildren(); // Or the frame would go on warning of corrections that are now saved.
  if (history.state?.review) history.back();
  (server.newKey ? byId("key") : card.one(".open")).focus();
  card.saveWhenPossible();
};
addEventListener("popstate", ({ state }) => {
  if (state?.review) finished().find((card) => card.id === state.review)?.review();
  else byId("review").close();
});

// ---- Starting

// Waits for the server and its key, and then shows the `earlier` documents, the newest first.
async function enter(earlier) {
  const onWait = (fault) => tell(byId("notice"), fault.code === 401 ? "" : fault.message, "waiting");
  try {
    await patiently(fetchLimits, onWait);
  } catch (fault) {
    byId("drop").hidden = true;
    return tell(byId("notice"), fault.message, "bad");
  }
  tell(byId("notice"));
  const { max_document_mb, max_document_pages, keep_days } = server.limits;
  byId("limits").textContent =
    `Up to ${max_document_mb} MB and ${plural(max_document_pages, "page")} each. ` +
    `They stay on the server for ${plural(keep_days, "day")}, or until you delete them.`;
  earlier.sort((one, other) => (other.added ?? 0) - (one.added ?? 0));
  byId("documents").append(...earlier.map((one) => startCard(one).element));
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  addFiles([...target.files].map((file) => ({ file })));
  target.value = "";
};
byId("download-all").onclick = downloadAll;
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") addFiles(droppedFiles(event.dataTransfer));
  });
}
addEventListener("beforeunload", (event) => {
  const isForgetful = !byId("forgetful").hidden;
  if ([...cards].some((card) => card.isUploading || (isForgetful && card.id))) event.preventDefault();
});

history.replaceState(null, ""); // After a reload, the review is closed.
server.key = storedKey();
byId("forgetful").hidden = storeList(listed());
byId("choose").focus();
enter(listed());
