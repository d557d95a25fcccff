// Talking to the server, and waiting for it when it is busy, away or wants its key.

const RETRY_SECONDS = { usual: 3, 429: 5, engine: 10 };
const MOST_TRIES = 3; // For a fault that the request itself may cause.

// `newKey` is a promise while the person is being asked for the key.
const server = { key: "", limits: {}, newKey: null };

const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

function lostConnection(error) {
  throw error.name === "AbortError" ? error : new Fault("offline");
}

async function ask(path, { headers, key = server.key, ...options } = {}) {
  const authorization = `Bearer ${key.replace(/[^ -\xff]/g, "?")}`; // A header can hold no other characters.
  const answer = await fetch(path, { ...options, headers: { ...headers, authorization } }).catch(lostConnection);
  if (answer.ok) return answer;
  if (answer.status === 401 && key === server.key) server.newKey ??= askForKey().then(() => (server.newKey = null));
  const { error } = await answer.json().catch(() => ({}));
  throw Fault.from(answer.status, error);
}

const askForJson = async (path, options) => (await ask(path, options)).json().catch(lostConnection);

// This also shows whether the server is there, and takes the key.
async function fetchLimits(options) {
  server.limits = await askForJson("ocr/limits", options);
}

// Returns a download's content, and what the server says about it: its name's `ending`, any `notes`,
// and for a zip of several documents how many of the request's it has `tried`, and the places of those `left_out`.
async function askForFile(path, options) {
  const answer = await ask(path, options);
  const content = await answer.blob().catch(lostConnection);
  return { content, ...JSON.parse(answer.headers.get("x-about")) };
}

// Yields a stream's events until it ends or breaks off.
async function* eventsOf(answer) {
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read().catch(() => ({ done: true }))).done; ) {
    const events = (rest + part.value).split("\n\n");
    rest = events.pop();
    for (const [, name, data] of events.map((one) => one.match(/^event: (.*)\ndata: (.*)/)).filter(Boolean)) {
      yield [name, JSON.parse(data)];
    }
  }
}

// Returns whether a fault may come again each time. One that looks like an absent server may, if the server is there.
async function mayLast({ code, message }) {
  return message === AWAY ? fetchLimits().then(() => true, () => false) : ["engine", "interrupted"].includes(code);
}

// Runs `work` again after each fault that passes by itself, and tells `onWait` of those.
async function patiently(work, onWait) {
  for (let tries = 0; ; ) {
    try {
      return await work();
    } catch (fault) {
      if (fault.remedy !== WAIT) throw fault;
      onWait(fault);
      if ((await mayLast(fault)) && ++tries === MOST_TRIES) throw new Fault(fault.code === "engine" ? "engine_again" : "unforeseen");
      await (server.newKey ?? pause(RETRY_SECONDS[fault.code] ?? RETRY_SECONDS.usual));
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

// Stores a file on the server, and returns its id.
async function upload(file, signal) {
  await fetchLimits({ signal }); // A server that refuses a file may hang up before it has said why.
  if (file.size === 0) throw new Fault("empty");
  if (file.size > server.limits.max_document_mb * 2 ** 20) throw new Fault("too_large");
  const body = new FormData();
  body.append("file", file);
  try {
    return (await askForJson("v1/files", { method: "POST", body, signal })).id;
  } catch (fault) {
    if (fault.code !== "offline") throw fault;
    // A browser reports a file that it cannot open just as it does a lost connection.
    await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Fault("moved")));
    await fetchLimits({ signal });
    throw new Fault("cut_off");
  }
}
