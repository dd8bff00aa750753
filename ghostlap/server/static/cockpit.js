// The cockpit: asks the server for its state, shows it, and sends the controls and the person's steering.

import { onPress } from "./buttons.js";
import { decodeJpeg, drawChart, drawMap, drawPicture, drawWheelPaths, steeringRange } from "./draw.js";
import { HeldControls, onLettingGo, stick } from "./input.js";
import { attempt, get, isConnected, keepUp, pageId, post, showLink, showWarnings, sleep } from "./server.js";
import { byId, clamp, counted, show, showAdvice, showFigures, showIfAny, showList, showSwitch, signed } from "./show.js";

const POLL_MS = 66;
// A hidden page still asks, so that it hears how the drive ended.
const HIDDEN_POLL_MS = 500;
const CHART_SPAN_S = 20;
// Painting takes the processor from the car, and the charts move only a few pixels in this time.
const CHARTS_EVERY_S = 0.3;
const SAMPLE_FIELDS = ["time_s", "steering", "throttle", "speed_mph", "target_mph", "by_person"];
const LINKS = {
  waiting: ["Waiting for the simulator", "", "Open the simulator, choose a track and click AUTONOMOUS MODE."],
  silent: ["No frames arriving", "bad", "No frames are arriving. Click AUTONOMOUS MODE in the simulator."],
  failing: [
    "Frames cannot be used",
    "bad",
    "Frames arrive, but the model cannot drive on them. The terminal says why.",
  ],
  manual: ["Driven in the simulator", "busy", "The simulator sends no pictures while W or S is held in it."],
  driving: ["Model driving", "good"],
  takeover: ["You are steering", "busy"],
  stopping: ["Stopping", "busy"],
  stopped: ["Stopped", "bad"],
};
const DEMO_LINKS = {
  ...LINKS,
  waiting: ["Starting the demo", "", "The built-in simulator is starting."],
  silent: ["No frames arriving", "bad", "The built-in simulator has fallen silent."],
};
const LINKS_WITH_A_CAR = ["driving", "takeover", "stopping", "stopped"];

let link = "waiting";
let controls = {};
let latestFrame = null;
let chartedAt_s = -Infinity;
let samples = [];
let map = { name: null, outline: [] };
// Goes up when a control is answered, so that an older state cannot undo it.
let changes = 0;
let isRefusalClosed = false;

function showModel({ name, since_s, is_loading, refusal }) {
  const since = `since ${new Date(1000 * since_s).toLocaleTimeString("en-GB")}`;
  if (is_loading) show("subject", `Loading the new ${name}. The old one drives, ${since}.`, "busy");
  else if (refusal) show("subject", `Refused the new ${name}. The old one drives, ${since}.`, "bad");
  else show("subject", `The model is ${name}, ${since}.`);
  if (is_loading || !refusal) isRefusalClosed = false;
  show("refusal", refusal);
  byId("refusal-card").hidden = is_loading || !refusal || isRefusalClosed;
}

function showLaps({ running, count, best_s, latest_s }) {
  const seconds = (time_s) => `${time_s.toFixed(1)} s`;
  const behind_s = Number((running?.behind_s ?? 0).toFixed(1));
  show("lap", running?.words ?? "", { "-1": "good", 1: "busy" }[Math.sign(behind_s)]);
  byId("lap").hidden = !running;
  byId("no-laps").hidden = count > 0;
  show("best-lap", count ? `Best: ${seconds(best_s)}` : "");
  const newestFirst = latest_s.toReversed().map((lap_s, index) => [`Lap ${count - index}`, seconds(lap_s)]);
  showFigures("lap-times", newestFirst);
}

// The last picture and readings stay, but must not pass for a car that drives.
function showWhetherLive(isLive) {
  document.body.classList.toggle("stale", !isLive);
  if (isLive) return;
  show("speed", "\u2013");
  for (const id of ["steering-now", "throttle-now", "speed-now"]) show(id, "");
}

function showControls() {
  show("halt-label", controls.halted ? "Go" : "Stop");
  show("target", `${Math.round(controls.speed_mph)} mph`);
  show("smoothing", `${controls.smoothing_s.toFixed(2)} s`);
  showSwitch("record", controls.recording);
  showSwitch("attention", controls.attention);
}

function showTake(take) {
  const verb = controls.recording ? "Recording:" : "Saved";
  showIfAny("take", take && `${verb} ${counted(take.frames, "frame")} in ${take.folder}`);
  byId("take").dataset.on = controls.recording;
}

function showTakeovers({ takeovers, last_takeover: last, retraining }) {
  show("takeovers", takeovers);
  byId("how-to-take-over").hidden = Boolean(last);
  byId("last").hidden = !last;
  showAdvice("retraining", [retraining]);
  if (!last) return;
  const saved = `${counted(last.frames, "frame")} saved in ${last.folder}`;
  const fates = {
    discarded: last.is_erased ? "The last takeover is discarded." : "The last takeover could not be discarded.",
    "left the road": last.frames
      ? `The car left the road, so the end of that takeover is dropped: ${saved}.`
      : "The car left the road, so that takeover is not saved.",
  };
  show("last-takeover", fates[last.fate] ?? `The last takeover has ${saved}.`);
  byId("discard").disabled = !last.frames;
}

function showCharts(now_s) {
  const ticks = [20, 15, 10, 5, 0].map((ago_s) => [now_s - ago_s, ago_s ? `\u2212${ago_s} s` : "now"]);
  const chart = (id, range, ...lines) =>
    drawChart(byId(`${id}-chart`), { from_s: now_s - CHART_SPAN_S, to_s: now_s, ticks, range, lines });
  const follows = (index) => samples[index].time_s - samples[index - 1]?.time_s < 0.5;
  const line = (colour, value) => ({
    colour,
    points: samples.map((sample, index) => [sample.time_s, follows(index) ? value(sample) : NaN]),
  });
  chart(
    "steering",
    steeringRange(samples.map((sample) => sample.steering)),
    line("model", (sample) => (sample.by_person ? NaN : sample.steering)),
    line("person", (sample) => (sample.by_person ? sample.steering : NaN)),
  );
  chart(
    "throttle",
    [-0.1, 1],
    line("blue", (sample) => sample.throttle),
  );
  chart(
    "speed",
    [0, 35],
    { ...line("quiet", (sample) => sample.target_mph), dashed: true },
    line("blue", (sample) => sample.speed_mph),
  );
}

async function showTrack(track) {
  byId("track").hidden = !track;
  if (!track) return;
  if (map.name !== track.name) {
    // A track that the server does not know is asked for only once.
    map = { name: track.name, outline: [] };
    map.outline = (await get("track")).outline;
  }
  show("track-name", track.name);
  show("offset", `${signed(track.offset_m)} m`);
  show("laps", track.laps.toFixed(2));
  drawMap(
    byId("map"),
    [{ points: [...map.outline, ...map.outline.slice(0, 1)], colour: "road" }],
    [track.x_m, track.z_m],
  );
}

async function showFrame(frame, attention) {
  drawPicture(byId("camera"), ...(await Promise.all([frame.jpeg, attention?.jpeg].map(decodeJpeg))));
  drawWheelPaths({ [frame.by_person ? "person" : "model"]: frame.wheel_paths });
  show("speed", frame.speed_mph.toFixed(0));
  show("steering-now", signed(frame.steering));
  show("throttle-now", frame.throttle < 0 ? "braking" : frame.throttle.toFixed(2));
  show("speed-now", `target ${frame.target_mph.toFixed(0)} mph`);
  await showTrack(frame.track);
}

async function refresh() {
  const changesBefore = changes;
  const state = await get("state", { since: latestFrame?.time_s ?? 0 });
  if (changes === changesBefore) controls = state.controls;
  link = state.link;
  latestFrame = state.frame ?? latestFrame;
  const added = state.samples.map((values) => Object.fromEntries(SAMPLE_FIELDS.map((name, i) => [name, values[i]])));
  samples = [...samples, ...added].filter((sample) => state.now_s - sample.time_s < CHART_SPAN_S);

  showLink(...(state.is_demo ? DEMO_LINKS : LINKS)[link]);
  showModel(state.model);
  showControls();
  showTake(state.take);
  showTakeovers(state);
  showLaps(state.laps);
  show("interventions", state.put_back);
  showWarnings([...state.warnings, state.attention?.problem]);
  showList("notices", state.notices.toReversed());
  byId("attention-legend").hidden = !state.attention?.jpeg;
  for (const button of document.querySelectorAll("[data-hold]")) button.disabled = !LINKS_WITH_A_CAR.includes(link);
  show("fps", state.frames_per_s);
  for (const [rank, ms] of Object.entries(state.latency_ms)) show(rank, `${ms.toFixed(1)} ms`);
  if (document.hidden) return;
  if (state.now_s - chartedAt_s > CHARTS_EVERY_S) showCharts((chartedAt_s = state.now_s));
  if (state.frame) await showFrame(state.frame, state.attention);
  showWhetherLive(LINKS_WITH_A_CAR.includes(link));
}

async function control(fields) {
  controls = await post("controls", fields);
  changes++;
  showControls();
}

// A value that the command line set beyond the buttons' range never jumps back into it.
function stepped(value, step, low, high) {
  const next = (Math.round(value / Math.abs(step)) + Math.sign(step)) * Math.abs(step);
  return clamp(Number(next.toFixed(2)), Math.min(low, value), Math.max(high, value));
}

onPress({
  halt: () => control({ halted: !controls.halted }),
  record: () => control({ recording: !controls.recording }),
  attention: () => control({ attention: !controls.attention }),
  slower: () => control({ speed_mph: stepped(controls.speed_mph, -1, 1, 30) }),
  faster: () => control({ speed_mph: stepped(controls.speed_mph, 1, 1, 30) }),
  sharper: () => control({ smoothing_s: stepped(controls.smoothing_s, -0.05, 0, 1) }),
  smoother: () => control({ smoothing_s: stepped(controls.smoothing_s, 0.05, 0, 1) }),
  "close-refusal": () => (isRefusalClosed = true),
  discard: () => post("discard"),
});

// The person's steering. The server drops it unless it is repeated, so a page that dies lets go too.

const REPEAT_MS = 50;
// Gentler than the simulator's keys, so that a bend can be held with taps.
const TURN_PER_S = 1.2;
const RETURN_PER_S = 1.5;
let steering = null;
let order = 0;

const hasCar = () => isConnected() && LINKS_WITH_A_CAR.includes(link);
// Up only keeps a wheel that has been taken. At other times it scrolls the page.
const held = new HeldControls((control) => hasCar() && (control !== "keep" || steering !== null));

function steeringByKeys(keys) {
  const isTurning = keys.has("left") || keys.has("right");
  if (!isTurning && !(keys.has("keep") && steering !== null)) return null;
  const [from, toward] = [steering ?? latestFrame.steering, keys.has("right") - keys.has("left")];
  const step = ((toward ? TURN_PER_S : RETURN_PER_S) * REPEAT_MS) / 1000;
  return from + clamp(toward - from, -step, step);
}

function steer(value) {
  if (value !== null || steering !== null)
    attempt(() => post("wheel", { page: pageId, order: ++order, steering: value }));
  steering = value;
}

setInterval(() => {
  const keys = held.read();
  steer(hasCar() ? (steeringByKeys(keys) ?? stick()) : null);
}, REPEAT_MS);
onLettingGo(() => steer(null));

keepUp(refresh, () => sleep(document.hidden ? HIDDEN_POLL_MS : POLL_MS));
