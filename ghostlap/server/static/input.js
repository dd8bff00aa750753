// What the person is holding: keys, the buttons that stand for them, a drag across the picture, and a gamepad.

import { isConnected } from "./server.js";
import { byId, clamp } from "./show.js";

const STICK_DEAD_ZONE = 0.12;
const TRIGGER_DEAD_ZONE = 0.03;
// In the standard layout of a gamepad.
const BRAKE_TRIGGER = 6;
const THROTTLE_TRIGGER = 7;

const holdButtons = [...document.querySelectorAll("[data-hold]")];
let isFocused = true;

export const isAttended = () => isFocused && !document.hidden && isConnected();

// Calls it whenever a release could go unseen.
export function onLettingGo(listener) {
  for (const type of ["blur", "pagehide", "away"]) addEventListener(type, listener);
  document.addEventListener("visibilitychange", () => document.hidden && listener());
}

addEventListener("blur", () => (isFocused = false));
for (const type of ["focus", "keydown", "pointerdown"]) addEventListener(type, () => (isFocused = true), true);

// The controls are named by the buttons' `data-hold`. A key that `isWanted` refuses still does its usual work.
export class HeldControls {
  #controlOf = new Map();
  #tapped = new Set();

  constructor(isWanted = () => true) {
    const down = (event, control) => {
      // With a modifier these are the browser's keys, and macOS would never report their release.
      if (event.metaKey || event.altKey || event.ctrlKey) return this.#releaseAll();
      if (!control || !isConnected()) return;
      if (isWanted(control)) event.preventDefault();
      this.#press(event.code, control);
    };
    addEventListener("keydown", (event) => down(event, controlFor(event)), true);
    addEventListener("keyup", (event) => this.#release(event.code), true);
    for (const button of holdButtons) {
      const press = (event) => button.matches(":enabled") && this.#press(event.pointerId, button.dataset.hold);
      button.addEventListener("pointerdown", (event) => {
        // So that a thumb can slide from one button to the next.
        if (event.target.hasPointerCapture(event.pointerId)) event.target.releasePointerCapture(event.pointerId);
        press(event);
      });
      button.addEventListener("pointerenter", (event) => event.pointerType === "touch" && press(event));
      for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
        button.addEventListener(type, (event) => this.#release(event.pointerId));
      }
      button.addEventListener("contextmenu", (event) => event.preventDefault());
    }
    onLettingGo(() => this.#releaseAll());
  }

  // Those that are held, and any that were pressed and released since the last reading.
  read() {
    const controls = new Set([...this.#controlOf.values(), ...this.#tapped]);
    this.#tapped.clear();
    return controls;
  }

  #press(source, control) {
    if (!this.#controlOf.has(source)) this.#tapped.add(control);
    this.#controlOf.set(source, control);
    this.#light();
  }

  #release(source) {
    if (this.#controlOf.delete(source)) this.#light();
  }

  #releaseAll() {
    this.#controlOf.clear();
    this.#tapped.clear();
    this.#light();
  }

  #light() {
    const held = new Set(this.#controlOf.values());
    for (const button of holdButtons) button.classList.toggle("held", held.has(button.dataset.hold));
  }
}

function controlFor(event) {
  if (["Space", "Enter"].includes(event.code)) return event.target.dataset?.hold;
  return holdButtons.find((button) => button.dataset.codes.split(" ").includes(event.code))?.dataset.hold;
}

// Returns a function that gives the steering, or null while nothing is dragged.
export function dragToSteer(area) {
  let drag = null;
  area.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    area.setPointerCapture(event.pointerId);
    // The real simulator's full lock is a sixth of the screen, which on a phone would be too little.
    drag = { id: event.pointerId, from_px: event.clientX, lock_px: Math.max(innerWidth / 6, 140), steering: 0 };
  });
  area.addEventListener("pointermove", (event) => {
    if (drag?.id === event.pointerId) drag.steering = clamp((event.clientX - drag.from_px) / drag.lock_px, -1, 1);
  });
  area.addEventListener("lostpointercapture", (event) => drag?.id === event.pointerId && (drag = null));
  onLettingGo(() => (drag = null));
  return () => drag?.steering ?? null;
}

const gamepads = () => (isAttended() ? [...(navigator.getGamepads?.() ?? [])].filter(Boolean) : []);

function beyond(deadZone, values) {
  const value = values.find((each) => Math.abs(each) > deadZone);
  return value === undefined ? null : clamp((value - Math.sign(value) * deadZone) / (1 - deadZone), -1, 1);
}

// Each is from -1 to 1, or null at rest.
export const stick = () =>
  beyond(
    STICK_DEAD_ZONE,
    gamepads().map((pad) => pad.axes[0]),
  );

export function triggers() {
  const pull = (pad, index) => pad.buttons[index]?.value ?? 0;
  return beyond(
    TRIGGER_DEAD_ZONE,
    gamepads().map((pad) => pull(pad, THROTTLE_TRIGGER) - pull(pad, BRAKE_TRIGGER)),
  );
}

const wasPressed = new Map();

// Call it often. `buttons` maps a gamepad's button to the id of the page's button that it presses.
export function pressFromGamepad(buttons) {
  for (const [index, id] of Object.entries(buttons)) {
    const isPressed = gamepads().some((pad) => pad.buttons[index]?.pressed);
    if (isPressed && !wasPressed.get(id)) byId(id).click();
    wasPressed.set(id, isPressed);
  }
}
