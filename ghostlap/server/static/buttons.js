// Pressing the buttons, and their shortcuts.

import { attempt, isConnected } from "./server.js";
import { byId } from "./show.js";

// Actions run in turn, so that each starts from the answer to the last. A button never flips before the server has.
export function onPress(actions) {
  let last = Promise.resolve();
  for (const [id, action] of Object.entries(actions)) {
    byId(id).addEventListener("click", () => (last = last.then(() => isConnected() && attempt(action))));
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
  if (!event.repeat || key.startsWith("arrow")) button.click();
});

// After a click, the space bar is the page's shortcut again, and does not press that button.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
