// What can go wrong: what to tell the person, and what can be done about it.
// A fault is named by the server, or else by its HTTP status, or is one that this page finds itself.

const WAIT = "wait"; // It passes by itself, so the page keeps trying.
const RETRY = "retry"; // It may pass once somebody has done something.
const PASSWORD = "password";
const REREAD = "reread";

const AWAY = "The server cannot be reached. This carries on by itself when it is back.";
const NO_DOCUMENT = "This is not a PDF or a picture that can be read. Save it as a PDF, and add that.";

// Each entry is a message, or a function of the server's limits that gives one, and a remedy if there is any.
const FAULTS = {
  folder: ["This is a folder. Open it, and drop the files that are in it."],
  moved: ["This file can no longer be opened. It may have been moved or changed, so add it again."],
  empty: ["This file is empty. Save or download it again, and add the new copy."],
  archive: ["This is an archive or an office file. Unpack it or save it as a PDF, and add that."],
  unknown: [NO_DOCUMENT],
  embeddings: [NO_DOCUMENT],
  damaged: ["This file is damaged or incomplete. Save or download it again, and add the new copy."],
  needs_password: ["This PDF is locked. Enter its password.", PASSWORD],
  wrong_password: ["That password does not open this PDF. Check it, and enter it again.", PASSWORD],
  too_large: [(limits) => `This file is over the server's limit of ${limits.max_document_mb} MB. Split it, and add the parts.`],
  too_many_pages: [(limits) => `This has more than the server's limit of ${plural(limits.max_document_pages, "page")}. Split it, and add the parts.`],
  expired: ["This document is no longer on the server: it has expired or was deleted. Add the file again."],
  bad_results: ["The server cannot use its earlier results for this document. Delete it, and add the file again."],
  unread: ["The server's settings have changed, so this document has to be read again.", REREAD],
  missing_extra: ["This server cannot make that format. Choose another, or ask whoever runs the server to install it."],
  busy: ["This document is in use, perhaps in another tab. Waiting for it…", WAIT],
  engine: ["The server's reading engine has stopped. The pages so far are kept, and the rest follow when it is back.", WAIT],
  interrupted: ["The connection broke off. The pages so far are kept, and the rest follow…", WAIT],
  engine_again: ["The server's reading engine keeps stopping at this document. Tell whoever runs the server.", RETRY],
  disk: ["The server cannot write to its disk, which may be full. Tell whoever runs the server.", RETRY],
  offline: [AWAY, WAIT],
  cut_off: ["The upload was cut off. If that happens again, the file may be too large for the network.", RETRY],
  wrong_key: ["That is not this server's key. Check it, or ask whoever runs the server."],
  401: ["Waiting for the server's key, which goes in the box above the documents.", WAIT],
  403: ["This server takes documents only from its own machine. Open this page there at localhost, or ask whoever runs it to give it a key."],
  404: ["This server is not set up to read documents. Tell whoever runs it."],
  408: ["The upload was too slow, and the server gave up. Check your connection.", RETRY],
  413: ["This is too large for the server, or for a proxy in front of it. Send less at a time."],
  429: ["The server is busy with other documents. Waiting for a free place…", WAIT],
  502: [AWAY, WAIT],
  503: [AWAY, WAIT],
  504: ["The server took too long to answer.", RETRY],
  507: ["The server's storage is full. Delete documents that you no longer need, or ask whoever runs it for more room.", RETRY],
  unforeseen: ["Something went wrong on the server. If it happens again, tell whoever runs it.", RETRY],
};

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

class Fault extends Error {
  // `fallback` is the message for a code that has none of its own.
  constructor(code, fallback) {
    const [words, remedy] = FAULTS[code] ?? (fallback ? [fallback] : FAULTS.unforeseen);
    super(typeof words === "function" ? words(server.limits) : words);
    Object.assign(this, { code, remedy });
  }

  // Makes a fault of an error as the server sends it. A proxy's has only a status.
  static from(status, { fault, message } = {}) {
    return new Fault(fault in FAULTS ? fault : status, status < 500 && message);
  }
}
