// Putting words and numbers on a page. All text goes in through textContent.

export const byId = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const signed = (value) => (value < 0 ? "\u2212" : "+") + Math.abs(value).toFixed(2);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const minutes = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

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

// Each figure is [name, value].
export function showFigures(id, figures) {
  const build = ([name, value]) => element("div", "", element("dt", name), element("dd", value));
  showChildren(id, figures, () => figures.map(build));
}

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

export function showSwitch(id, isOn) {
  if (byId(id).getAttribute("aria-pressed") !== String(isOn)) byId(id).setAttribute("aria-pressed", isOn);
}
