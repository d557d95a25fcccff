// The upload page. The server keeps each document's pages. This browser keeps only the list of its
// documents' ids, and the corrections that were made in it.

const LIST = `vllm-ocr:uploads:${location.pathname}`;
// A browser opens at most six connections to a server, and one must stay free for downloads.
const [readInTurn, uploadInTurn] = [takingTurns(3), takingTurns(2)];
const cards = new Set();
const byId = (id) => document.getElementById(id);
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
let key = sessionStorage.getItem(LIST) ?? "";

// ---- Talking to the server

async function ask(path, { headers, ...options } = {}) {
  const answer = await fetch(path, { ...options, headers: { ...headers, authorization: `Bearer ${key}` } });
  if (answer.ok) return answer;
  if (answer.status === 429) {
    await pause(Number(answer.headers.get("retry-after") ?? 5));
    return ask(path, { headers, ...options });
  }
  if (answer.status === 401) askForKey();
  const { error } = await answer.json().catch(() => ({}));
  const message = error?.message ?? (answer.status === 401 ? "The key is wrong." : `The server says ${answer.status}.`);
  throw Object.assign(new Error(message), { status: answer.status });
}

async function* eventsOf(answer) {
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const events = (rest + part.value).split("\n\n");
    rest = events.pop();
    for (const [, name, data] of events.map((one) => one.match(/^event: (.*)\ndata: (.*)/)).filter(Boolean)) {
      yield [name, JSON.parse(data)];
    }
  }
}

// Returns a function that runs the work it is given, with at most `most` running at once.
function takingTurns(most) {
  const waiting = [];
  let running = 0;
  return async (work) => {
    if (running < most) running += 1;
    else await new Promise((resolve) => waiting.push(resolve));
    try {
      return await work();
    } finally {
      if (waiting.length) waiting.shift()();
      else running -= 1;
    }
  };
}

// ---- The list of documents, kept in localStorage across reloads

const listed = () => JSON.parse(localStorage.getItem(LIST)) ?? [];
const remember = (id, name) => localStorage.setItem(LIST, JSON.stringify([...listed(), { id, name }]));

function forget(id) {
  localStorage.setItem(LIST, JSON.stringify(listed().filter((one) => one.id !== id)));
  const changes = new Changes([id]);
  changes.all().forEach((one) => changes.remove(one));
  // Remove the edits that an earlier release left under a document's SHA-256 after deleting it.
  const leftOver = Object.keys(localStorage).filter((name) => /^vllm-ocr:[0-9a-f]{64}$/.test(name));
  if (listed().length === 0) leftOver.forEach((name) => localStorage.removeItem(name));
}

// ---- One document

class Card {
  constructor({ id, name, file }) {
    Object.assign(this, { id, name, file, stop: new AbortController(), alone: takingTurns(1) });
    cards.add(this);
    this.element = byId("document").content.firstElementChild.cloneNode(true);
    this.one("h2").textContent = name;
    this.one(".open").onclick = () => this.make("Making the review page…", () => this.review());
    this.one(".download").onclick = () => this.make("Making the file…", () => this.download());
    this.one(".delete").onclick = () => this.delete().catch((error) => this.say(error.message, true));
    this.one(".retry").onsubmit = (event) => (event.preventDefault(), this.start());
    byId("documents").append(this.element);
    this.start();
  }

  one(selector) {
    return this.element.querySelector(selector);
  }

  say(text, isProblem = false) {
    this.one(".state").textContent = text;
    this.one(".state").classList.toggle("problem", isProblem);
  }

  tell(problems) {
    this.say(`${this.summary} ${problems}`, this.hasGaps || problems !== "");
  }

  ask(path, options = {}) {
    const headers = { "x-document-password": encodeURIComponent(this.one(".retry input").value) };
    return ask(`ocr/${this.id}/${path}`, { ...options, headers, signal: this.stop.signal });
  }

  async start() {
    this.one(".retry").hidden = true;
    try {
      if (!this.id) await this.upload();
      this.say("Waiting for its turn…");
      await readInTurn(() => this.read());
    } catch (error) {
      if (error.status === 404) forget(this.id);
      this.say(error.message, true);
      this.one(".retry").hidden = false;
      this.one(".retry label").hidden = !/password/i.test(error.message);
    }
  }

  // A file is uploaded without waiting for its turn to be read, so closing the tab does not lose it.
  async upload() {
    this.say("Uploading…");
    const body = new FormData();
    body.append("file", this.file);
    const answer = await uploadInTurn(() => ask("v1/files", { method: "POST", body, signal: this.stop.signal }));
    this.id = (await answer.json()).id;
    remember(this.id, this.name);
  }

  begin({ pages, sha256 }) {
    this.one("progress").max = pages;
    this.sha256 = sha256;
    this.changes ??= new Changes([this.id]);
    this.changes.migrateEditList(sha256, (edit) => !this.file && !edit.savedIn);
  }

  async read() {
    const [progress, pages] = [this.one("progress"), []];
    this.one(".pages").replaceChildren();
    for await (const [name, data] of eventsOf(await this.ask("pages", { method: "POST" }))) {
      if (name === "error") throw new Error(data.error.message);
      if (name === "done") return this.finish(pages, data.problems);
      if (name === "begin") this.begin(data);
      if (name === "page") pages.push(this.show(data));
      progress.value = pages.length;
      this.say(`Pages read: ${pages.length} of ${progress.max}.`);
    }
    throw new Error("The connection broke off. The pages so far are kept.");
  }

  show({ number, status, reason, markdown, is_doubtful }) {
    const badge = make("span", { className: `status ${status}` }, status);
    const note = reason ?? (is_doubtful ? "It has findings to review." : "");
    const summary = make("summary", {}, `Page ${number} `, badge, " ", make("small", {}, note));
    const row = make("details", { number, open: number === 1 }, summary, make("pre", { dir: "auto" }, markdown));
    const list = this.one(".pages");
    const next = [...list.children].find((one) => one.number >= number);
    if (next?.number === number) next.replaceWith(Object.assign(row, { open: next.open }));
    else list.insertBefore(row, next ?? null);
    return status;
  }

  finish(statuses, problems) {
    const counts = [...new Set(statuses)].map((status) => `${statuses.filter((one) => one === status).length} ${status}`);
    this.summary = `Done. Pages: ${counts.join(", ")}.`;
    this.hasGaps = statuses.includes("failed") || statuses.includes("partial");
    this.tell(problems.join(" "));
    this.one(".open").disabled = this.one(".download").disabled = false;
    this.saveQuietly();
  }

  // Runs `work` after this document's other requests, since the server takes only one at a time.
  async make(doing, work) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.say(doing);
    await this.alone(work).catch((error) => this.say(error.message, true));
    this.isBusy = false;
  }

  async made(format, type) {
    const answer = await this.ask(format);
    const url = URL.createObjectURL(new Blob([await answer.blob()], { type }));
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
    this.tell(decodeURIComponent(answer.headers.get("x-problems")));
    return url;
  }

  async download() {
    await this.send(); // First, so that the download has every correction.
    const { value, dataset } = this.one("select").selectedOptions[0];
    const download = this.name.replace(/(.)\.[^.]*$/, "$1") + dataset.ending;
    make("a", { href: await this.made(value, "application/octet-stream"), download }).click();
  }

  async review() {
    await this.send().catch(() => {}); // If that fails, the review page shows the changes as unsaved.
    const [src, old] = [await this.made("review", "text/html"), byId("review").querySelector("iframe")];
    const frame = make("iframe", { src, title: old.title, card: this });
    frame.onload = () => frame.contentWindow.focus();
    old.replaceWith(frame);
    byId("review").showModal();
  }

  save() {
    return this.alone(() => this.send());
  }

  saveQuietly() {
    this.save().catch((error) => this.say(error.message, true));
  }

  async send() {
    const unsaved = this.changes.all().filter((one) => one.savedIn !== ON_THE_SERVER);
    if (unsaved.length === 0) return "All corrections are saved.";
    const put = async (body) => (await this.ask("corrections", { method: "PUT", body })).json();
    const answer = await this.changes.save(unsaved, { sha256: this.sha256 }, ON_THE_SERVER, put).catch((error) => {
      throw new Error(`This browser keeps your corrections, which the server could not take. ${error.message}`);
    });
    answer.pages.forEach((page) => this.show(page));
    this.tell(answer.problems.join(" "));
    return [`Saved. Corrections in every download: ${answer.applied}.`, ...answer.problems].join(" ");
  }

  async delete() {
    if (!confirm(`Delete ${this.name} and its results from the server?`)) return;
    this.stop.abort();
    this.stop = this.id ? new AbortController() : this.stop;
    if (this.id) await ask(`v1/files/${this.id}`, { method: "DELETE" }).catch((error) => error.status === 404 || Promise.reject(error));
    this.stop.abort(); // Again, for a reading that is still waiting for its turn.
    const frame = byId("review").querySelector("iframe");
    if (frame.card === this) frame.replaceWith(make("iframe", { title: frame.title }));
    forget(this.id);
    cards.delete(this);
    this.element.remove();
    byId("files").focus();
  }
}

// ---- The page

function askForKey() {
  byId("key-form").hidden = false;
  byId("key").focus();
}

async function enter() {
  try {
    await ask("v1/models");
  } catch (error) {
    byId("notice").textContent = error.status === 401 && !key ? "" : error.message;
    return;
  }
  sessionStorage.setItem(LIST, key);
  byId("notice").textContent = "";
  byId("key-form").hidden = true;
  if (byId("drop").hidden) listed().forEach((one) => new Card(one));
  byId("drop").hidden = false;
  byId("files").focus();
}

function add(files) {
  if (!byId("drop").hidden) for (const file of files) new Card({ name: file.name, file });
}

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  enter();
};
byId("files").onchange = ({ target }) => {
  add([...target.files]);
  target.value = "";
};
byId("review").querySelector("button").onclick = () => byId("review").close();
byId("review").onclose = () => byId("review").querySelector("iframe").card?.saveQuietly();
addEventListener("beforeunload", (event) => {
  if ([...cards].some((card) => !card.id && card.one(".retry").hidden)) event.preventDefault();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") add(event.dataTransfer.files);
  });
}
enter();
