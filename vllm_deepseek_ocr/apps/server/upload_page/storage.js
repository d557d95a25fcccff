// What this browser keeps: the key for as long as the tab is open, and the list of its documents.
// A browser may refuse to store anything. The page then works, but forgets everything when it closes.

const LIST = `vllm-ocr:uploads:${location.pathname}`;

// Returns what `work` does, or undefined if the storage is blocked or full.
function ifAllowed(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

const storedKey = () => ifAllowed(() => sessionStorage.getItem(LIST)) ?? "";
const storeKey = (key) => ifAllowed(() => sessionStorage.setItem(LIST, key));
const listed = () => ifAllowed(() => JSON.parse(localStorage.getItem(LIST))) ?? [];

// Returns whether the list could be stored.
function storeList(documents) {
  return ifAllowed(() => (localStorage.setItem(LIST, JSON.stringify(documents)), true)) ?? false;
}

const remember = ({ id, name, added }) => storeList([...listed(), { id, name, added }]);

function forget(id) {
  storeList(listed().filter((one) => one.id !== id));
  const changes = new Changes([id]);
  changes.all().forEach((one) => changes.remove(one));
  if (listed().length === 0) ifAllowed(removeOldEdits);
}

// An earlier release left a document's edits under its SHA-256 after deleting it.
function removeOldEdits() {
  const names = Object.keys(localStorage).filter((name) => /^vllm-ocr:[0-9a-f]{64}$/.test(name));
  names.forEach((name) => localStorage.removeItem(name));
}
