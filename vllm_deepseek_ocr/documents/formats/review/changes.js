// One person's changes to one document, which the browser keeps until a run has taken them.
// Each change has its own entry in localStorage, so that two tabs never overwrite each other's.
"use strict";

const ON_THE_SERVER = "server"; // A change's `savedIn` is this, or the version of the review page that saved it.

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const randomId = () => [...crypto.getRandomValues(new Uint32Array(2))].map((one) => one.toString(36)).join("");

class Changes {
  #unstored = new Map(); // Changes that the storage refused. Only the warning on leaving protects them.

  // `owners` identify the versions of the document, the current one last.
  constructor(owners) {
    this.owners = owners;
  }

  static #keyOf({ owner, id }) {
    return `vllm-ocr:change:${owner}:${id}`;
  }

  // Returns the document's changes, the oldest first.
  all() {
    const found = new Map();
    try {
      for (const key of Object.keys(localStorage)) {
        const [, owner] = key.match(/^vllm-ocr:change:(.*):/) ?? [];
        if (this.owners.includes(owner)) found.set(key, JSON.parse(localStorage.getItem(key)));
      }
    } catch {
      // The browser allows no storage.
    }
    return [...new Map([...found, ...this.#unstored]).values()].sort((one, other) => one.time - other.time);
  }

  // Stores a new change, or a new state of an earlier one.
  put(fields) {
    const change = fields.id ? fields : { ...this.#stamp(), ...fields };
    const key = Changes.#keyOf(change);
    try {
      localStorage.setItem(key, JSON.stringify(change));
      this.#unstored.delete(key);
    } catch {
      this.#unstored.set(key, change);
    }
    return change;
  }

  #stamp() {
    return { id: randomId(), owner: this.owners.at(-1), time: Math.max(Date.now(), (this.all().at(-1)?.time ?? 0) + 1) };
  }

  remove(change) {
    this.#unstored.delete(Changes.#keyOf(change));
    try {
      localStorage.removeItem(Changes.#keyOf(change));
    } catch {
      // The browser allows no storage.
    }
  }

  // Passes `send` a corrections file of these changes, and marks them as saved unless that fails.
  // A change that has been sent is never altered: a further edit becomes a new change on top of it.
  async save(changes, about, savedIn, send) {
    const corrections = changes.map(({ owner, time, isSent, savedIn, page_in_file, ...one }) =>
      owner === this.owners.at(-1) ? one : { ...one, version: one.version ?? owner },
    );
    for (const one of changes) this.put({ ...one, isSent: true });
    const content = JSON.stringify({ format_version: 1, ...about, corrections }, null, 1);
    const answer = await send(new Blob([content], { type: "application/json" }));
    const ids = new Set(changes.map((one) => one.id));
    for (const one of this.all()) if (ids.has(one.id)) this.put({ ...one, savedIn });
    return answer;
  }

  // The one migration: an earlier release stored unsaved edits in one list, under the input's SHA-256.
  migrateEditList(sha256, isWanted) {
    try {
      const edits = JSON.parse(localStorage.getItem(`vllm-ocr:${sha256}`)) ?? [];
      for (const { savedIn, ...one } of edits.filter((edit) => edit.text !== edit.was && isWanted(edit))) {
        this.put({ ...one, made_on: one.was });
      }
      localStorage.removeItem(`vllm-ocr:${sha256}`);
    } catch {
      // The browser allows no storage.
    }
  }
}
