// The numbers of all rows under review. They are fetched at once, and the pictures one row at a time.

import { fromBase64 } from "./draw.js";
import { get } from "./server.js";

// What the log says, which never changes.
export let rows;
// What becomes of each row, and what the model says. This changes with each cut, and while the images are looked at.
export let findings;
// Each is { first, last, fate, colour }, for rows that are not simply learned.
export let stretches = [];

export const upTo = (start, stop, stride = 1) =>
  Array.from({ length: Math.ceil((stop - start) / stride) }, (_, index) => start + index * stride);
export const lastRow = () => rows.time_s.length - 1;
export const fateOf = (row) => rows.fates[findings.fates[row]];
export const lengthOf = ({ first, last }) => last - first + 1;

const COLOURS = { learned: "road", cut: "alarm", kept: "model" };

function withArrays(sent, ...names) {
  for (const name of names) sent[name] = new Float32Array(fromBase64(sent[name]).buffer);
  return sent;
}

export async function fetchRows() {
  rows = withArrays(await get("rows"), "time_s", "steering", "speed_mph");
}

export async function fetchFindings() {
  findings = withArrays(await get("findings"), "fates", "path_m", "predicted");
  stretches = spansOfFates(0, lastRow() + 1).filter(({ fate }) => fate !== "learned");
}

// The spans of one fate, from `start` up to `stop`.
export function spansOfFates(start, stop) {
  const spans = [];
  for (let row = start; row < stop; row++) {
    const fate = fateOf(row);
    if (fate !== spans.at(-1)?.fate) spans.push({ first: row, fate, colour: COLOURS[fate] ?? "left-out" });
    spans.at(-1).last = row;
  }
  return spans;
}

// The last index whose value is at most `value`.
export function indexAt(sorted, value) {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (sorted[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}
