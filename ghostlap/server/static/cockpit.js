// Asks the server for its state, shows it, and sends the controls. All text goes in through textContent.

import { CHART_SPAN_S, decodeJpeg, drawCamera, drawChart, drawMap } from "./draw.js";
import { attachWheel } from "./wheel.js";

const POLL_MS = 66;
const SAMPLE_FIELDS = ["time_s", "steering", "throttle", "speed_mph", "target_mph", "by_person"];
const LINK_WORDS = {
  waiting: "Waiting for the simulator",
  silent: "No frames arriving",
  driving: "Model driving",
  stopped: "Stopped",
  takeover: "You are steering",
  manual: "Driven in the simulator",
  gone: "Server not reachable",
};
const HINTS = {
  waiting: "Open the simulator, choose a track and click AUTONOMOUS MODE.",
  silent: "No frames are arriving. Click AUTONOMOUS MODE in the simulator.",
  manual: "The simulator sends no pictures while W or S is held in it.",
  gone: "The server has stopped, or this address is out of date. Open the one that it printed.",
};

const byId = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token") ?? "";
const url = (name, query = {}) => `/api/${name}?${new URLSearchParams({ token, ...query })}`;
const signed = (value, digits) => (value < 0 ? "\u2212" : "+") + Math.abs(value).toFixed(digits);

let state = {};
let samples = [];
let since_s = 0;
let map = { name: null, outline: [] };
let showAttention = false;
let problem = null;
// Goes up when a control is sent and when it is answered, so that an older state cannot undo it.
let changes = 0;

function show(id, text) {
  if (byId(id).textContent !== String(text)) byId(id).textContent = text;
}

function showList(id, lines) {
  if (byId(id).textContent === lines.join("")) return;
  byId(id).replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
}

function showLink(link) {
  show("link", LINK_WORDS[link]);
  byId("link").dataset.state = link;
  show("hint", HINTS[link] ?? "");
  byId("hint").hidden = !(link in HINTS);
}

async function post(name, fields) {
  const request = { method: "POST", keepalive: true, headers: { "Content-Type": "application/json" } };
  try {
    const response = await fetch(url(name), { ...request, body: JSON.stringify(fields) });
    problem = response.ok ? null : (await response.json()).problem;
  } catch {
    showLink("gone");
  }
}

async function control(fields) {
  changes++;
  Object.assign(state, fields);
  showControls();
  await post("controls", fields);
  changes++;
}

function showControls() {
  show("halt", state.halted ? "Go" : "Stop");
  show("target", `${Math.round(state.speed_mph)} mph`);
  show("smoothing", `${state.smoothing_s.toFixed(2)} s`);
  byId("record").setAttribute("aria-pressed", state.recording);
  byId("attention").setAttribute("aria-pressed", showAttention);
}

function showCharts(now_s) {
  const reach = Math.max(0.25, Math.ceil(4 * Math.max(0, ...samples.map((s) => Math.abs(s.steering)))) / 4);
  drawChart(byId("steering-chart"), samples, now_s, [-reach, reach], [
    { colour: "model", value: (s) => (s.by_person ? null : s.steering) },
    { colour: "person", value: (s) => (s.by_person ? s.steering : null) },
  ]);
  drawChart(byId("throttle-chart"), samples, now_s, [-0.1, 1], [{ colour: "blue", value: (s) => s.throttle }]);
  drawChart(byId("speed-chart"), samples, now_s, [0, 35], [
    { colour: "quiet", dashed: true, value: (s) => s.target_mph },
    { colour: "blue", value: (s) => s.speed_mph },
  ]);
}

async function showTrack(track) {
  byId("track").hidden = !track;
  if (!track) return;
  if (map.name !== track.name) map = { outline: [], ...(await (await fetch(url("track"))).json()), name: track.name };
  show("track-name", track.name);
  show("offset", `${signed(track.offset_m, 2)} m`);
  show("laps", track.laps.toFixed(2));
  show("interventions", track.interventions);
  drawMap(byId("map"), map.outline, track);
}

async function showFrame(frame, attention) {
  const [picture, glow] = await Promise.all([decodeJpeg(frame.jpeg), attention?.jpeg && decodeJpeg(attention.jpeg)]);
  drawCamera(byId("camera"), picture, frame, glow);
  picture.close();
  glow?.close();
  show("speed", frame.speed_mph.toFixed(0));
  show("steering-now", signed(frame.steering, 2));
  show("throttle-now", frame.throttle < 0 ? "braking" : frame.throttle.toFixed(2));
  show("target-now", `target ${frame.target_mph.toFixed(0)} mph`);
  await showTrack(frame.track);
}

async function refresh() {
  const changesBefore = changes;
  const response = await fetch(url("state", { since: since_s, ...(showAttention && { attention: 1 }) }));
  const fresh = await response.json();
  if (changes === changesBefore) state = fresh;
  since_s = fresh.frame?.time_s ?? Math.min(since_s, fresh.now_s);
  const added = fresh.samples.map((values) => Object.fromEntries(SAMPLE_FIELDS.map((name, i) => [name, values[i]])));
  samples = [...samples, ...added].filter((sample) => Math.abs(fresh.now_s - sample.time_s) < CHART_SPAN_S);

  showLink(fresh.link);
  showControls();
  showCharts(fresh.now_s);
  for (const name of ["model", "takeovers", "corrections"]) show(name, fresh[name]);
  show("fps", fresh.frames_per_s);
  for (const [rank, ms] of Object.entries(fresh.latency_ms)) show(rank, `${ms.toFixed(1)} ms`);
  showList("warnings", [...fresh.warnings, fresh.attention?.problem, problem].filter(Boolean));
  showList("notices", fresh.notices.toReversed());
  if (fresh.frame) await showFrame(fresh.frame, fresh.attention);
}

// One request at a time: a slow page asks less often, and nothing queues up for it.
async function poll() {
  const started_ms = performance.now();
  let wait_ms = POLL_MS;
  try {
    if (!document.hidden) await refresh();
  } catch {
    showLink("gone");
    wait_ms = 1000;
  }
  setTimeout(poll, Math.max(10, started_ms + wait_ms - performance.now()));
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const changeSpeed = (mph) => control({ speed_mph: clamp(Math.round(state.speed_mph) + mph, 1, 30) });
const changeSmoothing = (steps) => control({ smoothing_s: clamp(Math.round(state.smoothing_s * 20) + steps, 0, 20) / 20 });
const ACTIONS = {
  halt: () => control({ halted: !state.halted }),
  record: () => control({ recording: !state.recording }),
  attention: () => (showAttention = !showAttention),
  slower: () => changeSpeed(-1),
  faster: () => changeSpeed(1),
  sharper: () => changeSmoothing(-1),
  smoother: () => changeSmoothing(1),
};
const SHORTCUTS = { s: "halt", r: "record", a: "attention", "-": "slower", "+": "faster", "=": "faster" };

for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", () => state.link && action());
addEventListener("keydown", (event) => {
  const id = SHORTCUTS[event.key.toLowerCase()];
  if (id && !(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) byId(id).click();
});
attachWheel(post);
poll();
