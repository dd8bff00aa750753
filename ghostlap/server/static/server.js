// Talking to the server, and saying when it is away.

import { byId, show, showAdvice, showFigures, showIfAny, showList } from "./show.js";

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
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const nextFrame = () => new Promise(requestAnimationFrame);
export const isConnected = () => !byId("everything").disabled;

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
  showFigures("ending-figures", Object.entries(figures));
  showAdvice("ending-advice", advice);
  byId("result").hidden = false;
  byId("ending").showModal();
}

byId("result").addEventListener("click", () => byId("ending").showModal());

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
