// One document: uploading, reading, saving its corrections, downloading and deleting it.
// The review page in the frame uses a card's `changes`, `save` and `close`.

// A browser opens at most six connections to a server, and one must stay free for downloads.
const [readInTurn, uploadInTurn] = [takingTurns(3), takingTurns(2)];
const BUTTONS = { [RETRY]: "Try again", [PASSWORD]: "Open", [REREAD]: "Read again" };
const NOT_SAVED = "Your latest corrections are kept in this browser, and are not in the downloads yet.";

// Shows a line about what is going on. Its `tone` is "", "waiting", "doubt" or "bad".
function tell(note, text = "", tone = "") {
  if (note.textContent !== text) note.textContent = text; // Or a screen reader would repeat it.
  note.className = `note ${tone}`;
}

function addressOf(content, type) {
  const address = URL.createObjectURL(new Blob([content], { type }));
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
  return address;
}

function saveFile(content, name) {
  make("a", { href: addressOf(content, "application/octet-stream"), download: name }).click();
}

class Card {
  #alone = takingTurns(1); // The server takes one request at a time for a document.
  #stop = new AbortController();
  #isBusy = false;
  #unsettled = []; // The pages that may come out better if they are read again.
  #problems = "";
  password = "";
  isDone = false;

  // A document has an `id` once it is on the server, and a `file` if it was added since the page loaded.
  constructor({ id, name, added, file, isFolder }) {
    Object.assign(this, { id, name, added, file, isFolder });
    this.element = byId("document").content.firstElementChild.cloneNode(true);
    this.element.ariaLabel = this.one("h2").textContent = name;
    this.one(".open").onclick = () => this.review();
    this.one(".download").onclick = () => this.#download();
    this.one(".delete").onclick = () => this.#delete();
  }

  one(selector) {
    return this.element.querySelector(selector);
  }

  // ---- What the card shows

  #tell(text, tone) {
    tell(this.one(".note"), text, tone);
    if (this.one(".remedy").contains(document.activeElement)) this.element.focus();
    this.one(".remedy").hidden = true;
  }

  #offer(remedy, action) {
    const [form, input] = [this.one(".remedy"), this.one(".remedy input")];
    form.hidden = !(remedy in BUTTONS);
    this.one(".remedy label").hidden = input.disabled = remedy !== PASSWORD;
    this.one(".remedy button").textContent = BUTTONS[remedy];
    form.onsubmit = (event) => {
      event.preventDefault();
      if (remedy === PASSWORD) this.password = input.value;
      action();
    };
    if (remedy === PASSWORD && document.activeElement === this.element) {
      input.focus();
      input.select();
    }
  }

  // Shows a fault, and offers `retry` if that can help.
  fail(fault, retry = () => this.start(), preface = "") {
    if (fault.name === "AbortError") return;
    if (!(fault instanceof Fault)) reportError(fault);
    if (fault.code === "expired") {
      forget(this.id);
      this.id = this.pages = null;
    }
    if (["expired", "unread", "bad_results"].includes(fault.code)) this.isDone = false;
    const message = fault instanceof Fault ? fault.message : "Something went wrong in this page. Reload it.";
    this.#showProgress();
    this.#tell(`${preface} ${message}`.trim(), fault.remedy === PASSWORD ? "doubt" : "bad");
    this.#offer(fault.remedy, fault.remedy === REREAD ? () => this.start() : retry);
  }

  // `stage` is what to show until the first page has been asked for.
  #showProgress(stage = "") {
    const { pages, isDone } = this;
    const [state, bar] = [this.one(".state"), this.one("progress")];
    if (isDone) state.replaceChildren(...pages.summary().flatMap(([text, className]) => [make("span", { className }, text), " "]));
    else state.textContent = pages ? `Read ${pages.count()} of ${plural(pages.total, "page")}.` : stage;
    const value = pages?.count((page) => !isDone || page.checked) ?? 0;
    Object.assign(bar, { value, max: pages?.total ?? 1, hidden: isDone ? !value : !pages && !stage });
    bar.ariaLabel = isDone ? "Pages checked" : "Pages read";
    bar.classList.toggle("checked", isDone);
    this.one(".tools").hidden = !isDone;
    this.one(".text").hidden = !pages?.count();
    this.one(".delete").textContent = this.id ? "Delete" : "Remove";
    showTotals();
  }

  // Shows what is still wrong with a document that has been read.
  #showProblems() {
    const count = this.#unsettled.filter((number) => !this.pages.isChecked(number)).length;
    const unsettled = count ? `${plural(count, "page")} may come out better at a second reading.` : "";
    this.#tell(`${this.#problems} ${unsettled}`.trim(), "doubt");
    if (count) this.#offer(REREAD, () => this.start());
  }

  #patiently(work, preface = "") {
    return patiently(work, (fault) => {
      this.#showProgress();
      this.#tell(`${preface} ${fault.message}`.trim(), "waiting");
    });
  }

  // ---- Reading

  #options(others = {}) {
    return { ...others, headers: { "x-document-password": encodeURIComponent(this.password) }, signal: this.#stop.signal };
  }

  async start() {
    this.isDone = false;
    this.#tell();
    try {
      if (this.isFolder) throw new Fault("folder");
      // A file is uploaded without waiting for its turn to be read, so closing the tab does not lose it.
      if (!this.id) await this.#upload();
      this.#showProgress("Waiting for its turn…");
      const options = this.#options({ method: "POST" });
      await this.#patiently(() => readInTurn(() => this.#read(options)));
    } catch (fault) {
      this.fail(fault);
    }
  }

  async #upload() {
    this.#showProgress("Uploading…");
    this.isUploading = true;
    try {
      this.id = await this.#patiently(() => uploadInTurn(() => upload(this.file, this.#stop.signal)));
    } finally {
      this.isUploading = false;
    }
    this.#tell();
    if (!remember(this)) byId("forgetful").hidden = false;
  }

  async #read(options) {
    for await (const [name, data] of eventsOf(await ask(`ocr/${this.id}/pages`, options))) {
      if (name === "error") throw Fault.from(data.error.code, data.error);
      if (name === "done") return this.#finish(data);
      if (name === "begin") this.#begin(data);
      if (name === "page") this.pages.show(data);
      this.#showProgress();
    }
    await fetchLimits({ signal: options.signal }); // It fails if the whole server has gone.
    throw new Fault("interrupted");
  }

  #begin({ pages, sha256 }) {
    this.#tell();
    this.pages = new PageList(this.one(".pages"), pages);
    this.sha256 = sha256;
    this.changes ??= new Changes([this.id]);
    // Only an earlier release's documents lack the time. Its edits are not for a new upload of the same file.
    if (!this.added) this.changes.migrateEditList(sha256, (edit) => !edit.savedIn);
  }

  #finish({ problems, unsettled }) {
    [this.isDone, this.#problems, this.#unsettled] = [true, problems.join(" "), unsettled];
    this.#showProgress();
    this.#showProblems();
    this.saveWhenPossible();
  }

  // ---- Corrections

  get unsaved() {
    return this.changes?.all().filter((one) => one.savedIn !== ON_THE_SERVER) ?? [];
  }

  async #send() {
    if (this.unsaved.length) {
      const put = (body) => askForJson(`ocr/${this.id}/corrections`, this.#options({ method: "PUT", body }));
      const { pages, problems } = await this.changes.save(this.unsaved, { sha256: this.sha256 }, ON_THE_SERVER, put);
      pages.forEach((page) => this.pages.show(page));
      this.#problems = problems.join(" ");
    }
    if (!this.isDone) return;
    this.#showProgress();
    this.#showProblems();
  }

  // Tries once, since a person is waiting for the answer. Returns a message, or throws one.
  async save() {
    try {
      await this.#alone(() => this.#send());
    } catch (fault) {
      this.saveWhenPossible();
      if (fault.code === "expired") throw fault;
      const next = fault.code === 401 ? "The server wants its key again. Go back to the documents, and enter it." : fault.message;
      throw new Error(`This browser keeps them for now. ${next}`);
    }
    return `Saved. ${this.#problems}`.trim();
  }

  // Waits for the server if need be. Returns whether all corrections are saved.
  async saveWhenPossible() {
    try {
      await this.#patiently(() => this.#alone(() => this.#send()), NOT_SAVED);
      return true;
    } catch (fault) {
      this.fail(fault, () => this.saveWhenPossible(), fault.code === "expired" ? "" : NOT_SAVED);
      return false;
    }
  }

  // ---- The buttons

  // Saves the corrections, fetches the document in a format, and passes that to `use`.
  async #make(format, doing, use) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#tell(doing, "waiting");
    try {
      const isSaved = await this.saveWhenPossible();
      if (!this.isDone) return;
      if (isSaved) this.#tell(doing, "waiting");
      const made = await this.#patiently(() => this.#alone(() => askForFile(`ocr/${this.id}/${format}`, this.#options())));
      if (isSaved) this.#showProblems();
      // Any button for a remedy stays.
      if (made.notes) tell(this.one(".note"), `${isSaved ? "" : NOT_SAVED} ${made.notes}`.trim(), "doubt");
      use(made);
    } catch (fault) {
      this.fail(fault, () => this.#make(format, doing, use));
    } finally {
      this.#isBusy = false;
    }
  }

  #download() {
    const stem = this.name.replace(/(.)\.[^.]*$/, "$1");
    this.#make(this.one("select").value, "Making the download…", ({ content, ending }) => saveFile(content, stem + ending));
  }

  review() {
    this.#make("review", "Making the review page…", ({ content }) => openReview(this, addressOf(content, "text/html")));
  }

  close() {
    byId("review").close();
  }

  async #delete() {
    if (this.id && !confirm(`Delete ${this.name} and its results from the server?`)) return;
    this.#stop.abort();
    try {
      if (this.id) await ask(`v1/files/${this.id}`, { method: "DELETE" });
    } catch (fault) {
      if (fault.code !== "expired") return this.#keep(fault);
    }
    forget(this.id);
    removeCard(this);
  }

  // Carries on after a failure to delete. Deleting does not wait, since it might then come as a surprise.
  #keep(fault) {
    this.#stop = new AbortController();
    const cause = fault.remedy === WAIT ? "The server could not be asked. Delete it again later." : fault.message;
    tell(byId("notice"), `${this.name} was not deleted. ${cause}`, "bad");
    if (!this.isDone) this.start();
  }
}
