// The person's steering. The server drops it unless it is repeated, so a page that dies lets go too.

const REPEAT_MS = 50;
// Gentler than the simulator's keys, so that a bend can be held with taps.
const TURN_PER_S = 1.2;
const RETURN_PER_S = 1.5;
const STICK_DEAD_ZONE = 0.12;
const KEYS = { ArrowLeft: -1, ArrowUp: 0, ArrowRight: 1 };

export function attachWheel(post) {
  const page = Math.random().toString(36).slice(2);
  const held = new Set();
  let order = 0;
  let steering = null;
  let focused = true;

  function send(value) {
    if (value !== null || steering !== null) post("wheel", { page, order: ++order, steering: value });
    steering = value;
  }

  function stick() {
    const axis = [...(navigator.getGamepads?.() ?? [])].map((pad) => pad?.axes[0] ?? 0)
      .find((value) => Math.abs(value) > STICK_DEAD_ZONE);
    return axis === undefined ? null : (axis - Math.sign(axis) * STICK_DEAD_ZONE) / (1 - STICK_DEAD_ZONE);
  }

  // It starts from straight, never from the model's steering, which must not leak into the labels.
  function keys() {
    if (!held.size) return null;
    const from = steering ?? 0;
    const toward = [...held].reduce((sum, key) => sum + KEYS[key], 0);
    const step = ((toward ? TURN_PER_S : RETURN_PER_S) * REPEAT_MS) / 1000;
    return from + Math.max(-step, Math.min(step, toward - from));
  }

  const update = () => send(focused && !document.hidden && document.hasFocus() ? keys() ?? stick() : null);

  function release(key) {
    if (held.delete(key) && !held.size) send(null);
  }

  function letGo() {
    held.clear();
    send(null);
  }

  setInterval(update, REPEAT_MS);
  addEventListener("keydown", (event) => {
    // With a modifier these are the browser's keys, and macOS would never report their release.
    if (event.metaKey || event.altKey || event.ctrlKey) return letGo();
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    focused = true;
    held.add(event.key);
  });
  addEventListener("keyup", (event) => release(event.key));
  for (const button of document.querySelectorAll("[data-key]")) {
    button.addEventListener("pointerdown", () => held.add(button.dataset.key));
    for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
      button.addEventListener(type, () => release(button.dataset.key));
    }
    button.addEventListener("contextmenu", (event) => event.preventDefault());
  }
  addEventListener("focus", () => (focused = true));
  addEventListener("blur", () => {
    focused = false;
    letGo();
  });
  addEventListener("pagehide", letGo);
  document.addEventListener("visibilitychange", letGo);
}
