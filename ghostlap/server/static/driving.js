// Driving by hand: each frame sends what is held and how much time has passed, and shows the picture that comes back.

import { onPress } from "./buttons.js";
import { decodeJpeg, drawMap, drawPicture, drawWheelPaths } from "./draw.js";
import { HeldControls, dragToSteer, onLettingGo, pressFromGamepad, stick, triggers } from "./input.js";
import { attempt, get, isConnected, keepUp, nextFrame, pageId, post, showLink, showWarnings, sleep } from "./server.js";
import { byId, counted, minutes, show, showIfAny, showSwitch } from "./show.js";

// A faster screen than 60 Hz would only cost more work.
const SHORTEST_FRAME_MS = 12;
const IDLE_FRAME_MS = 250;
const PANELS_EVERY_MS = 200;
// In a gamepad's standard layout these are A, B, X, Y and Start.
const GAMEPAD_BUTTONS = { 0: "cruise", 1: "erase", 2: "turn-round", 3: "put-back", 9: "pause" };
const TO_GO_ON = matchMedia("(pointer: coarse)").matches ? "Hold Throttle to drive." : "Hold \u2191 or W to drive.";
// Above this, a car that is not being recorded must be going the wrong way.
const ROLLING_MPH = 3;
// The first direction, and the other.
const DIRECTIONS = [
  { id: "first-way", colour: "model" },
  { id: "other-way", colour: "blue" },
];
const PLAIN_ACTIONS = ["cruise", "slower", "faster", "put-back", "turn-round", "erase", "finish"];

const held = new HeldControls();
const dragged = dragToSteer(byId("screen"));
let state = { is_paused: true };
let outlines = null;
let sent = { at_ms: -Infinity, controls: null };
let panelsShown_ms = -Infinity;
// After a button, the next state is wanted at once.
let isOutdated = true;
// The car must not set off by itself when a server comes back.
let wasAway = false;

function readControls() {
  const keys = held.read();
  return {
    steering_key: keys.has("right") - keys.has("left"),
    pedal_key: keys.has("throttle") - keys.has("brake"),
    wheel: dragged() ?? stick(),
    pedal: triggers(),
  };
}

function whyNotRecording() {
  if (state.speed_mph > ROLLING_MPH) return "Only driving forward along the road is recorded.";
  return state.throttle === 0 && TO_GO_ON;
}

function showStatus({ pedal_key, pedal }) {
  // A throttle that was down already does not end a pause.
  const toGoOn = (pedal_key || pedal) > 0 ? "Let go of the throttle, and then hold it again." : TO_GO_ON;
  if (!state.is_driver) showLink("Watching", "busy", `Another page is driving.\n${TO_GO_ON}`);
  else if (state.is_paused) showLink(state.rows ? "Paused" : "Ready", "busy", `${state.message}\n${toGoOn}`);
  else if (state.problem) showLink("Not saving", "bad");
  else if (state.is_recording) showLink("Recording", "good");
  else showLink("Not recording", "busy", whyNotRecording());
  for (const id of [...PLAIN_ACTIONS, "pause"]) byId(id).disabled = !state.is_driver;
  showWarnings([state.problem]);
  show("speed", state.speed_mph.toFixed(0));
  show("pause-label", state.is_paused ? "Go" : "Pause");
  showSwitch("cruise", state.is_cruising);
  show("cruise-speed", `${Math.round(state.cruise_mph)} mph`);
}

async function showPanels() {
  show("subject", `Laps are saved in ${state.folder}`);
  showIfAny("take", state.rows && counted(state.rows, "row"));
  byId("take").dataset.on = state.is_recording;
  show("enough", state.is_enough ? "Enough to train on" : "Not yet enough to train on", state.is_enough ? "good" : "");
  byId("road-share").value = Math.max(...state.road_shares);
  show("missing", state.missing);
  show("track-name", state.track);
  show("laps", state.laps.toFixed(2));
  show("recorded", minutes(state.seconds));
  outlines ??= await get("track");
  const pieces = DIRECTIONS.flatMap(({ id, colour }, way) => {
    show(id, `${Math.floor(100 * state.road_shares[way])}%`);
    const loop = [...outlines[way], outlines[way][0]];
    return [...state.recorded_pieces[way].matchAll(/0+|1+/g)].map(({ 0: run, index }) => ({
      points: loop.slice(index, index + run.length + 1),
      colour: run[0] === "1" ? colour : "road",
    }));
  });
  drawMap(byId("map"), pieces, state.place);
}

async function step() {
  const now_ms = performance.now();
  const elapsed_ms = now_ms - sent.at_ms;
  if (elapsed_ms < SHORTEST_FRAME_MS) return;
  if (wasAway && state.is_driver && !state.is_paused) await act("pause");
  wasAway = false;
  pressFromGamepad(GAMEPAD_BUTTONS);
  const controls = readControls();
  const isIdle = state.is_paused && !isOutdated && JSON.stringify(controls) === sent.controls;
  if (isIdle && elapsed_ms < IDLE_FRAME_MS) return;
  // The time that the car stood paused is not driven.
  const seconds = (state.is_paused ? SHORTEST_FRAME_MS : elapsed_ms) / 1000;
  sent = { at_ms: now_ms, controls: JSON.stringify(controls) };
  isOutdated = false;
  state = await post("step", { page: pageId, seconds, ...controls });
  drawPicture(byId("camera"), await decodeJpeg(state.jpeg));
  drawWheelPaths({ person: state.wheel_paths });
  showStatus(controls);
  if (state.is_paused || now_ms - panelsShown_ms > PANELS_EVERY_MS) {
    panelsShown_ms = now_ms;
    await showPanels();
  }
}

async function act(action) {
  Object.assign(state, await post("action", { page: pageId, action }));
  isOutdated = true;
}

onPress({
  ...Object.fromEntries(PLAIN_ACTIONS.map((action) => [action, () => act(action)])),
  pause: () => act(state.is_paused ? "resume" : "pause"),
});
addEventListener("away", () => (wasAway = true));
onLettingGo(() => isConnected() && state.is_driver && !state.is_paused && attempt(() => act("pause")));

// A hidden page gets no animation frames, and must still hear how the drive ended.
keepUp(step, () => Promise.race([nextFrame(), sleep(IDLE_FRAME_MS)]));
