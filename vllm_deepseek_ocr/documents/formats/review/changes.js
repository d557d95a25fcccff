// One person's changes to one document, which the browser keeps until a run has taken them.
// Each has an entry of its own in the storage, so that two tabs never write over each other's.
"use strict";

const ON_THE_SERVER = "server"; // As a change's `savedIn`, which is otherwise a review page's version.

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

class Changes {
  #unstored = new Map(); // Those that the storage has refused. The warning on leaving has to do.

  // `owners` are the names that the document has had, with today's last.
  constructor(owners) {
    this.owners = owners;
  }

  static #keyOf({ owner, id }) {
    return `vllm-ocr:change:${owner}:${id}`;
  }

  // The oldest first.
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

  // Stores a new change, or a new state of one that it gave before.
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
    const id = [...crypto.getRandomValues(new Uint32Array(2))].map((one) => one.toString(36)).join("");
    return { id, owner: this.owners.at(-1), time: Math.max(Date.now(), (this.all().at(-1)?.time ?? 0) + 1) };
  }

  remove(change) {
    this.#unstored.delete(Changes.#keyOf(change));
    try {
      localStorage.removeItem(Changes.#keyOf(change));
    } catch {
      // Then it was never there.
    }
  }

  // Gives `send` a corrections file of these changes, and marks them as saved unless that fails.
  // A change that has been sent is never altered: a further one is made on its text.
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

  // Moves over the edits that an earlier release kept, in one list under the input's SHA-256.
  migrate(sha256, isWanted) {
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
