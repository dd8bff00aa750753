// The review page's bar of all rows, its chart and its map, and which row a pointer is over.

import { colour, drawChart, drawMap, freshPen, steeringRange } from "./draw.js";
import { findings, indexAt, lastRow, lengthOf, rows, spansOfFates, stretches, upTo } from "./review_rows.js";
import { byId, clamp, minutes } from "./show.js";

const CHART_SPAN_S = 30;
const TICK_S = 5;
const MOST_POINTS_ON_MAP = 1500;
const SPEED_AXIS = { range: [0, 35], marks: [10, 20, 30], unit: "mph" };

let chartFrom_s = 0;
let onMap = { rows: [], place: null };

const pointOf = (row) => [findings.path_m[2 * row], findings.path_m[2 * row + 1]];

export function showCharts(row, selection) {
  showOverview(selection);
  showChart(row, selection);
  if (rows.has_path) showMap(row);
}

function showOverview(selection) {
  const { pen, width, height } = freshPen(byId("overview"));
  const row_px = width / (lastRow() + 1);
  const fill = (span, colourName, top = 0) => {
    pen.fillStyle = colour(colourName);
    pen.fillRect(span.first * row_px, top, Math.max(1.5, lengthOf(span) * row_px), height);
  };
  fill({ first: 0, last: lastRow() }, "line");
  for (const stretch of stretches) fill(stretch, stretch.colour);
  if (selection) fill(selection, "text", height - 4);
}

const after = (row) => Math.min(row + 1, lastRow());

// The chart turns a page at a time, so that a selection can be dragged on a chart that stands still.
function turnChartTo(row) {
  const { time_s } = rows;
  if (time_s[row] < chartFrom_s || time_s[row] > chartFrom_s + CHART_SPAN_S) {
    chartFrom_s = Math.max(0, time_s[row] - TICK_S);
  }
  return [chartFrom_s, chartFrom_s + CHART_SPAN_S];
}

// Whether any of that span is on the chart that shows that row.
export function isOnChart({ first, last }, row) {
  const [from_s, to_s] = turnChartTo(row);
  return rows.time_s[last] >= from_s && rows.time_s[first] <= to_s;
}

function showChart(row, selection) {
  const { time_s } = rows;
  const [from_s, to_s] = turnChartTo(row);
  const inView = upTo(indexAt(time_s, from_s), after(indexAt(time_s, to_s)) + 1);
  const points = (values) => inView.map((index) => [time_s[index], values[index] ?? NaN]);
  const lines = [
    { colour: "blue", points: points(rows.speed_mph), ...SPEED_AXIS },
    { colour: "person", points: points(rows.steering) },
    { colour: "model", points: points(findings.predicted) },
  ];
  const range = steeringRange(inView.flatMap((index) => [rows.steering[index], findings.predicted[index]]));
  const bands = [...stretches, ...(selection ? [{ ...selection, colour: "text" }] : [])]
    .filter((span) => isOnChart(span, row))
    .map((span) => ({ from_s: time_s[span.first], to_s: time_s[after(span.last)], colour: span.colour }));
  const steps = upTo(Math.ceil(from_s / TICK_S), Math.floor(to_s / TICK_S) + 1);
  const ticks = steps.map((step) => [TICK_S * step, minutes(TICK_S * step)]);
  drawChart(byId("chart"), { from_s, to_s, cursor_s: time_s[row], range, ticks, lines, bands });
}

function showMap(row) {
  const map = indexAt(rows.map_starts, row);
  const [start, stop] = [rows.map_starts[map], rows.map_starts[map + 1] ?? lastRow() + 1];
  const stride = Math.ceil((stop - start) / MOST_POINTS_ON_MAP);
  const pieces = spansOfFates(start, stop).map((span) => ({
    points: [...upTo(span.first, span.last + 1, stride), Math.min(span.last + 1, stop - 1)].map(pointOf),
    colour: span.colour,
  }));
  onMap = { rows: upTo(start, stop, stride), place: drawMap(byId("map"), pieces, pointOf(row)) };
}

// It stays within the chart, which would otherwise turn its page under the pointer.
export function rowOnChart({ offsetX, target }) {
  const row = indexAt(rows.time_s, chartFrom_s + CHART_SPAN_S * clamp(offsetX / target.clientWidth, 0, 1));
  return rows.time_s[row] < chartFrom_s ? row + 1 : row;
}

export function rowOnMap({ offsetX, offsetY }) {
  const places = onMap.rows.map((row) => onMap.place(pointOf(row)));
  const distances = places.map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
  return onMap.rows[distances.indexOf(Math.min(...distances))] ?? 0;
}
