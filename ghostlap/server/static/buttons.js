// Pressing the buttons, and their shortcuts.

import { attempt, isConnected } from "./server.js";
import { byId } from "./show.js";

const actionsById = new Map();
let last = Promise.resolve();

// Actions run in turn, so that each starts from the answer to the last. A button never flips before the server has.
// Whether it is disabled is asked in its turn too, since a quick key may depend on the one before.
function press(button) {
  last = last.then(() => isConnected() && !button.disabled && attempt(actionsById.get(button.id)));
}

export function onPress(actions) {
  for (const [id, action] of Object.entries(actions)) {
    actionsById.set(id, action);
    byId(id).addEventListener("click", () => press(byId(id)));
  }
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
  if (actionsById.has(button.id) && (!event.repeat || key.startsWith("arrow"))) press(button);
});

// After a click, the space bar is the page's shortcut again, and does not press that button.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
