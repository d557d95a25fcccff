// The upload page. The server keeps each document's pages, and this browser only the list of ids.

const LIST = `vllm-ocr:uploads:${location.pathname}`;
const DOCUMENTS_AT_ONCE = 3; // A browser opens six connections, and downloads need some.
const byId = (id) => document.getElementById(id);
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
let key = sessionStorage.getItem(LIST) ?? "";

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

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

const waiting = [];
let running = 0;

async function inTurn(work) {
  if (running < DOCUMENTS_AT_ONCE) running += 1;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    await work();
  } finally {
    if (waiting.length) waiting.shift()();
    else running -= 1;
  }
}

// ---- The list that outlasts a reload

const listed = () => JSON.parse(localStorage.getItem(LIST)) ?? [];
const remember = (id, name) => localStorage.setItem(LIST, JSON.stringify([...listed(), { id, name }]));
const forget = (id) => localStorage.setItem(LIST, JSON.stringify(listed().filter((one) => one.id !== id)));

// ---- One document

class Card {
  constructor({ id, name, file }) {
    Object.assign(this, { id, name, file, stop: new AbortController() });
    this.element = byId("document").content.firstElementChild.cloneNode(true);
    this.one("h2").textContent = name;
    this.one(".open").onclick = () => this.alone("Making the review page…", () => this.review());
    this.one(".download").onclick = () => this.alone("Making the file…", () => this.download());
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
    this.say("Waiting for its turn…");
    try {
      await inTurn(async () => (await this.upload(), this.read()));
    } catch (error) {
      if (error.status === 404) forget(this.id);
      this.say(error.message, true);
      this.one(".retry").hidden = false;
      this.one(".retry label").hidden = !/password/i.test(error.message);
    }
  }

  async upload() {
    if (this.id) return;
    this.say("Uploading…");
    const body = new FormData();
    body.append("file", this.file);
    this.id = (await (await ask("v1/files", { method: "POST", body, signal: this.stop.signal })).json()).id;
    remember(this.id, this.name);
  }

  async read() {
    const [progress, pages] = [this.one("progress"), []];
    this.one(".pages").replaceChildren();
    for await (const [name, data] of eventsOf(await this.ask("pages", { method: "POST" }))) {
      if (name === "error") throw new Error(data.error.message);
      if (name === "done") return this.finish(pages, data.problems);
      if (name === "begin") progress.max = data.pages;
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
    list.insertBefore(row, [...list.children].find((one) => one.number > number) ?? null);
    return status;
  }

  finish(statuses, problems) {
    const counts = [...new Set(statuses)].map((status) => `${statuses.filter((one) => one === status).length} ${status}`);
    this.summary = `Done. Pages: ${counts.join(", ")}.`;
    this.hasGaps = statuses.includes("failed") || statuses.includes("partial");
    this.tell(problems.join(" "));
    this.one(".open").disabled = this.one(".download").disabled = false;
  }

  // The server works on a document for one request at a time.
  async alone(doing, work) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.say(doing);
    await work().catch((error) => this.say(error.message, true));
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
    const { value, dataset } = this.one("select").selectedOptions[0];
    const download = this.name.replace(/(.)\.[^.]*$/, "$1") + dataset.ending;
    make("a", { href: await this.made(value, "application/octet-stream"), download }).click();
  }

  async review() {
    const [src, old] = [await this.made("review", "text/html"), byId("review").querySelector("iframe")];
    const frame = make("iframe", { src, title: old.title, saveCorrections: (body) => this.correct(body) });
    frame.onload = () => frame.contentWindow.focus();
    old.replaceWith(frame);
    byId("review").showModal();
  }

  async correct(body) {
    const { applied, unfit, problems } = await (await this.ask("corrections", { method: "PUT", body })).json();
    return [`Saved. Corrections in every download: ${applied}.`, unfit ? `No longer fitting: ${unfit}.` : "", ...problems].join(" ");
  }

  async delete() {
    if (this.summary && !confirm(`Delete ${this.name} and its results from the server?`)) return;
    this.stop.abort();
    this.stop = this.id ? new AbortController() : this.stop;
    if (this.id) await ask(`v1/files/${this.id}`, { method: "DELETE" }).catch((error) => error.status === 404 || Promise.reject(error));
    forget(this.id);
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
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") add(event.dataTransfer.files);
  });
}
enter();
