// What the three pages share: talking to the server, saying when it is away, and the buttons.
// All text goes in through textContent.

const HUNG_AFTER_MS = 1500;
const GIVE_UP_AFTER_MS = 10_000;
const RETRY_MS = 1000;
const PROBLEM_SHOWN_MS = 6000;
const AWAY = {
  hung: ["Server not answering", "The server does not answer. It may be suspended, or very busy."],
  gone: ["Server stopped", "The server has stopped. Its terminal says how it ended."],
  broken: ["Server error", "The server could not answer. Its terminal says why."],
  locked: ["Address out of date", "Open the whole address that ghostlap printed."],
};

export const pageId = Math.random().toString(36).slice(2);
export const byId = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const signed = (value) => (value < 0 ? "\u2212" : "+") + Math.abs(value).toFixed(2);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const minutes = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const nextFrame = () => new Promise(requestAnimationFrame);
export const isConnected = () => !byId("everything").disabled;

export function element(tag, textContent = "", ...children) {
  const made = Object.assign(document.createElement(tag), { textContent });
  made.append(...children);
  return made;
}

// The tone is "good", "busy" or "bad".
export function show(id, text, tone = "") {
  const shown = byId(id);
  if (shown.textContent !== String(text)) shown.textContent = text;
  if ((shown.dataset.tone ?? "") !== tone) shown.dataset.tone = tone;
}

export function showIfAny(id, text) {
  show(id, text || "");
  if (byId(id).hidden !== !text) byId(id).hidden = !text;
}

const shownBefore = new Map();

// Only a change builds it again, so that a selection or the focus inside it stays.
export function showChildren(id, content, build) {
  const key = JSON.stringify(content);
  if (shownBefore.get(id) !== key) byId(id).replaceChildren(...build(content));
  shownBefore.set(id, key);
}

export const showList = (id, lines) => showChildren(id, lines, () => lines.map((line) => element("li", line)));

// Each piece of advice is { words, commands }.
export function showAdvice(id, advice) {
  const build = (pieces) => pieces.flatMap(({ words, commands }) => [element("p", words), ...commands.map(copyable)]);
  showChildren(id, advice.filter(Boolean), build);
}

function copyable(command) {
  const [code, button] = [element("code", command), element("button", "Copy")];
  button.addEventListener("click", async () => {
    // A page from another machine may not use the clipboard, and the selection then has to do.
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(command).then(
      () => (button.textContent = "Copied"),
      () => {},
    );
  });
  return element("div", "", code, button);
}

// The server.

class Away extends Error {}

const admission = { token: new URLSearchParams(location.search).get("token") ?? "", run: document.body.dataset.run };
let hasEnded = false;
let problem = { text: "", until_ms: 0 };

export function showWarnings(lines) {
  showList("warnings", [...lines, Date.now() < problem.until_ms && problem.text].filter(Boolean));
}

function showProblem(text) {
  problem = { text, until_ms: Date.now() + PROBLEM_SHOWN_MS };
  showWarnings([]);
}

function showAway(words, hint, tone = "bad") {
  byId("everything").disabled = true;
  show("link", words, tone);
  showIfAny("hint", hint);
  showList("warnings", []);
  dispatchEvent(new Event("away"));
}

function showEnding({ title, figures, advice, went_well }) {
  hasEnded = true;
  showAway("Finished", title, went_well ? "good" : "busy");
  show("subject", "The server has stopped.");
  show("ending-title", title, went_well ? "good" : "busy");
  const figure = ([name, value]) => element("div", "", element("dt", name), element("dd", value));
  showChildren("ending-figures", Object.entries(figures), (entries) => entries.map(figure));
  showAdvice("ending-advice", advice);
  byId("ending").showModal();
}

// At 60 requests a second, this costs a browser much less than `fetch` does. Status 0 means no answer.
function exchange(url, fields) {
  return new Promise((resolve) => {
    const sent = Object.assign(new XMLHttpRequest(), { responseType: "json", timeout: GIVE_UP_AFTER_MS });
    sent.onload =
      sent.onerror =
      sent.onabort =
      sent.ontimeout =
        ({ type }) => resolve({ status: sent.status, answer: sent.response, isLate: type === "timeout" });
    sent.open(fields ? "POST" : "GET", url);
    if (fields) sent.setRequestHeader("Content-Type", "application/json");
    sent.send(fields && JSON.stringify(fields));
  });
}

async function request(name, query, fields) {
  const hung = setTimeout(() => hasEnded || showAway(...AWAY.hung), HUNG_AFTER_MS);
  const url = `/api/${name}?${new URLSearchParams({ ...admission, ...query })}`;
  const { status, answer, isLate } = await exchange(url, fields);
  clearTimeout(hung);
  // 409 is a new server on the same port, and 410 is this one's goodbye.
  if (status === 409) location.reload();
  else if (hasEnded) throw new Away();
  else if (status === 200 && answer) return answer;
  else if (status === 410) showEnding(answer);
  else if (answer) showProblem(answer.problem);
  else showAway(...AWAY[isLate ? "hung" : ({ 403: "locked", 500: "broken" }[status] ?? "gone")]);
  throw new Away();
}

export const get = (name, query) => request(name, query);
export const post = (name, fields = {}) => request(name, {}, fields);

// A request that failed has been shown already. Returns whether the work got to its end.
export async function attempt(work) {
  try {
    await work();
    return true;
  } catch (error) {
    if (!(error instanceof Away)) reportError(error);
    return false;
  }
}

// One request at a time: a slow page asks less often, and nothing queues up for it.
export async function keepUp(refresh, pace) {
  for (;;) {
    const due = pace();
    const isWell = await attempt(refresh);
    await (isWell ? due : sleep(RETRY_MS));
  }
}

// For each answer that the server gives.
export function showLink(words, tone, hint) {
  if (hasEnded) return;
  if (!isConnected()) byId("everything").disabled = false;
  show("link", words, tone);
  showIfAny("hint", hint);
}

// The buttons, and their shortcuts.

// Actions run in turn, so that each starts from the answer to the last. A button never flips before the server has.
export function onPress(actions) {
  let last = Promise.resolve();
  for (const [id, action] of Object.entries(actions)) {
    byId(id).addEventListener("click", () => (last = last.then(() => isConnected() && attempt(action))));
  }
}

export function showSwitch(id, isOn) {
  if (byId(id).getAttribute("aria-pressed") !== String(isOn)) byId(id).setAttribute("aria-pressed", isOn);
}

addEventListener("keydown", (event) => {
  const key = event.key === " " ? "space" : event.key.toLowerCase();
  const isUndo = key === "z" && !event.shiftKey;
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && !isUndo);
  const isFocusedButtons = key === "space" && event.target.matches?.("button");
  if (event.defaultPrevented || isBrowsers || isFocusedButtons || byId("ending").open) return;
  const button = [...document.querySelectorAll("[aria-keyshortcuts]")].find((each) =>
    each.getAttribute("aria-keyshortcuts").toLowerCase().split(" ").includes(key),
  );
  if (!button) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) button.click();
});

// After a click, the space bar is the page's shortcut again, and does not press that button.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
