// Reviewing a recording: playing it, selecting a stretch, and cutting or keeping that.

import { onPress } from "./buttons.js";
import { colour, decodeJpeg, drawPicture, drawWheelPaths } from "./draw.js";
import { isOnChart, rowOnChart, rowOnMap, showCharts } from "./review_charts.js";
import {
  fateOf,
  fetchFindings,
  fetchRows,
  findings,
  indexAt,
  lastRow,
  lengthOf,
  rows,
  stretches,
} from "./review_rows.js";
import { get, isConnected, keepUp, nextFrame, post, showLink, showWarnings, sleep } from "./server.js";
import { byId, clamp, counted, element, minutes, show, showChildren, showIfAny, showList, signed } from "./show.js";

const POLL_MS = 400;
const RATES = [1, 2, 4, 8, 0.5];
const MOST_STRETCHES_LISTED = 200;
const DRAG_FROM_PX = 5;

let state;
let row = 0;
// It is { first, last }. While only one end has been set, `lone` names that end.
let selection = null;
let rate = RATES[0];
// While it plays: the recording's time, and when that was.
let playing = null;
let shown = { row: -1, name: "", isDamaged: false };
let isOutdated = true;
// Of the difference that was visited last. The list may have changed since, so its place there will not do.
let visitedSize = Infinity;

const timeOf = (index) => minutes(rows.time_s[index]);
const dotted = (...parts) => parts.join(" \u00b7 ");
const isHere = ({ first, last }) => first <= row && row <= last;
const sizeOf = ({ person, model }) => Math.abs(model - person);
// Nothing is done to a selection that cannot be seen.
const isSelectionInView = () => selection && isOnChart(selection, row);

function wordsFor(fate) {
  const reason = fate.startsWith("has ") ? `Skipped: it ${fate}` : `Left out: you ${fate}`;
  return { cut: "Cut", kept: "Kept" }[fate] ?? reason;
}

function goTo(index) {
  row = clamp(index, 0, lastRow());
  playing &&= { time_s: rows.time_s[row], at_ms: performance.now() };
  enableButtons();
  isOutdated = true;
}

function select(one, other, lone) {
  selection = { first: Math.min(one, other), last: Math.max(one, other), lone };
  enableButtons();
  isOutdated = true;
}

// The two ends may be set in either order. A whole selection that is in view has that end moved.
function setEnd(end, otherEnd) {
  const fits = () => (end === "first" ? row <= selection.last : row >= selection.first);
  const otherStays = selection?.lone ? selection.lone === otherEnd : isSelectionInView() && fits();
  if (otherStays) select(row, selection[otherEnd]);
  else select(row, row, end);
}

function visit(place) {
  play(false);
  select(place.first, place.last);
  goTo(place.row ?? place.first);
}

function visitDifference(place) {
  visitedSize = sizeOf(place);
  visit(place);
}

// Showing.

function showPlaces(id, places, choose) {
  showChildren(id, places, () =>
    places.map((place) => {
      const button = element("button", place.words);
      button.style.setProperty("--mark", colour(place.colour));
      button.addEventListener("click", () => choose(place));
      return element("li", "", button);
    }),
  );
  for (const [index, entry] of [...byId(id).children].entries()) markAsCurrent(entry, isHere(places[index]));
}

function markAsCurrent(entry, isCurrent) {
  if (entry.getAttribute("aria-current") === String(isCurrent)) return;
  entry.setAttribute("aria-current", isCurrent);
  // `scrollIntoView` would scroll the page too.
  const { parentElement: list, offsetTop, offsetHeight } = entry;
  if (isCurrent) list.scrollTop = clamp(list.scrollTop, offsetTop + offsetHeight - list.clientHeight, offsetTop);
}

function showStretches() {
  // Of very many, those around this row are listed.
  const passed = stretches.filter((stretch) => stretch.last < row).length;
  const start = passed - (passed % (MOST_STRETCHES_LISTED / 2));
  const from = clamp(start, 0, Math.max(0, stretches.length - MOST_STRETCHES_LISTED));
  const listed = stretches
    .slice(from, from + MOST_STRETCHES_LISTED)
    .map((stretch) => ({
      ...stretch,
      words: dotted(timeOf(stretch.first), wordsFor(stretch.fate), counted(lengthOf(stretch), "row")),
    }));
  showPlaces("stretches", listed, visit);
}

function showDifferences() {
  const listed = findings.differences.map((place) => {
    const words = `${sizeOf(place).toFixed(2)} further ${place.model < place.person ? "left" : "right"}`;
    return { ...place, colour: "model", words: dotted(timeOf(place.row), words) };
  });
  showPlaces("differences", listed, visitDifference);
}

function showFindings() {
  const total = (colourName) =>
    stretches.filter((stretch) => stretch.colour === colourName).reduce((sum, stretch) => sum + lengthOf(stretch), 0);
  const [leftOut, cut, kept] = ["left-out", "alarm", "model"].map(total);
  show("learned-rows", `${counted(lastRow() + 1 - leftOut - cut, "row")} learned`);
  show("left-out-rows", `${counted(leftOut, "row")} left out`);
  show("cut-rows", `${counted(cut, "row")} cut`);
  show("kept-rows", `${counted(kept, "row")} kept`);
  const seen = findings.rows_trained_on;
  show("trained-on", seen ? `It was trained on ${counted(seen, "row")} of these, and does better there.` : "");
  byId("next-stretch").disabled = !stretches.length;
  byId("next-difference").disabled = !findings.differences.length;
}

function aboutRow() {
  const here = findings.differences.find(isHere);
  if (here) return `Mean of this second: you ${signed(here.person)}, model ${signed(here.model)}`;
  return fateOf(row) !== "learned" && wordsFor(fateOf(row));
}

function aboutSelection() {
  if (!selection) return "To select, drag\nacross the chart";
  const span = `${timeOf(selection.first)} to ${timeOf(selection.last)}`;
  if (selection.lone) return `${timeOf(selection.first)}\nNow set the other end`;
  return `${span}\n${isSelectionInView() ? counted(lengthOf(selection), "row") : "Out of view"}`;
}

function showRow() {
  const written = (value, write, unknown) => (Number.isNaN(value) ? unknown : write(value));
  show("row", dotted(timeOf(row), `row ${(row + 1).toLocaleString("en")}`, shown.name));
  show("speed", written(rows.speed_mph[row], Math.round, "?"));
  show("steering-now", written(rows.steering[row], signed, ""));
  show("model-now", rows.model ? `Model ${written(findings.predicted[row], signed, "\u2026")}` : "");
  showIfAny("fate", aboutRow());
  show("play-label", playing ? "Pause" : "Play");
  show("rate-label", `${rate}\u00d7`);
  show("selection", aboutSelection());
  byId("scrub").value = row;
  showStretches();
  showDifferences();
  showCharts(row, selection);
}

function enableButtons() {
  for (const id of ["cut", "keep", "reset"]) byId(id).disabled = !(state.can_cut && isSelectionInView());
  byId("undo").disabled = !state.can_undo;
}

function showState() {
  const { work } = state;
  const hint = shown.isDamaged && "This row's image is missing or damaged.";
  if (!state.are_cuts_readable) showLink("Cuts cannot be read", "bad", hint);
  else if (work) showLink(`${work.label}, ${Math.floor(100 * work.share)}%`, "busy", hint);
  else if (!state.can_cut) showLink("Read only", "busy", hint);
  else showLink(state.has_marks ? "Cuts are saved" : "No cuts", "good", hint);
  const wasChanged = state.was_changed_elsewhere && state.are_cuts_readable;
  show("changed", wasChanged ? "The cuts file was changed or deleted elsewhere." : "", "busy");
  show("work", work ? "More may be marked when the images have been checked." : "");
  enableButtons();
  showWarnings([]);
  showList("problems", state.problems);
  showList("notes", state.notes);
}

// Fetching.

async function open() {
  await fetchRows();
  const names = rows.names.length > 3 ? counted(rows.names.length, "recording") : rows.names.join(", ");
  show("subject", `${names}, ${counted(lastRow() + 1, "row")}${rows.model ? `, with ${rows.model}` : ""}`);
  byId("scrub").max = lastRow();
  byId("map").hidden = !rows.has_path;
  byId("differences-card").hidden = !rows.model;
}

async function take(fresh) {
  if (!rows) await open();
  if (fresh.revision !== findings?.revision) {
    await fetchFindings();
    showFindings();
    // The model's path may have come.
    shown.row = -1;
    isOutdated = true;
  }
  state = fresh;
  showState();
}

async function showPictures() {
  const wanted = row;
  const frame = await get("frame", { row: wanted });
  const [centre, ...sides] = await Promise.all(frame.jpegs.map(decodeJpeg));
  shown = { row: wanted, name: frame.name, isDamaged: !centre };
  drawPicture(byId("camera"), centre);
  drawWheelPaths(frame.wheel_paths);
  for (const [index, id] of ["left-camera", "right-camera"].entries()) {
    byId(id).hidden = !sides[index];
    drawPicture(byId(id), sides[index]);
  }
  showState();
}

async function animate() {
  if (!state || !isConnected()) return;
  if (playing) {
    row = indexAt(rows.time_s, playing.time_s + (rate * (performance.now() - playing.at_ms)) / 1000);
    if (row === lastRow()) playing = null;
    isOutdated ||= !playing;
  }
  if (row !== shown.row) await showPictures();
  else if (!isOutdated) return;
  isOutdated = false;
  showRow();
}

// Acting.

function play(isOn) {
  playing = isOn || null;
  goTo(isOn && row === lastRow() ? 0 : row);
}

function stepBy(count) {
  play(false);
  goTo(row + count);
}

// The selection goes, so a second press does nothing.
async function mark(action) {
  const { first, last } = selection;
  const fresh = await post("mark", { first, last, action });
  selection = null;
  await take(fresh);
}

onPress({
  play: () => play(!playing),
  back: () => stepBy(-1),
  forward: () => stepBy(1),
  rate() {
    rate = RATES[(RATES.indexOf(rate) + 1) % RATES.length];
    goTo(row);
  },
  from: () => setEnd("first", "last"),
  to: () => setEnd("last", "first"),
  cut: () => mark("cut"),
  keep: () => mark("keep"),
  reset: () => mark("reset"),
  undo: async () => take(await post("undo")),
  "next-stretch": () => visit(stretches.find(({ first }) => first > row) ?? stretches[0]),
  "next-difference"() {
    const { differences } = findings;
    visitDifference(differences.find((place) => sizeOf(place) < visitedSize) ?? differences[0]);
  },
});

byId("scrub").addEventListener("input", (event) => goTo(Number(event.target.value)));
addEventListener("resize", () => (isOutdated = true));

byId("map").addEventListener("click", (event) => isConnected() && goTo(rowOnMap(event)));

// On the chart, a click goes to a row and a drag selects.
let drag = null;

byId("chart").addEventListener("pointerdown", (event) => {
  if (!isConnected()) return;
  event.target.setPointerCapture(event.pointerId);
  drag = { from_px: event.offsetX, row: rowOnChart(event), hasMoved: false };
  play(false);
  goTo(drag.row);
});
byId("chart").addEventListener("pointermove", (event) => {
  if (!drag) return;
  drag.hasMoved ||= Math.abs(event.offsetX - drag.from_px) > DRAG_FROM_PX;
  if (!drag.hasMoved) return;
  goTo(rowOnChart(event));
  select(drag.row, row);
});
byId("chart").addEventListener("lostpointercapture", () => (drag = null));

keepUp(
  async () => take(await get("state")),
  () => sleep(POLL_MS),
);
keepUp(animate, nextFrame);
