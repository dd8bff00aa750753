// Everything that is painted: the camera, charts and maps. Colours are named as in look.css.

import { byId } from "./show.js";

const AXIS_PX = 14;
const MAP_MARGIN_PX = 8;
const style = getComputedStyle(document.documentElement);
const colours = new Map();

export function colour(name) {
  if (!colours.has(name)) colours.set(name, style.getPropertyValue(`--${name}`));
  return colours.get(name);
}

export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

export const decodeJpeg = (text) => (text ? createImageBitmap(new Blob([fromBase64(text)])) : null);

// The canvas takes the picture's own size, and the browser enlarges it. No picture leaves it empty.
export function drawPicture(canvas, picture, attention) {
  const pen = canvas.getContext("2d");
  if (!picture) return pen.clearRect(0, 0, canvas.width, canvas.height);
  const { width, height } = picture;
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  pen.drawImage(picture, 0, 0);
  picture.close();
  if (!attention) return;
  const glow = tinted(attention);
  attention.close();
  pen.save();
  pen.fillStyle = "#0006";
  pen.fillRect(0, 0, width, height);
  pen.globalCompositeOperation = "lighter";
  pen.drawImage(glow, 0, 0);
  pen.drawImage(glow, 0, 0);
  pen.restore();
}

function tinted(grey) {
  const pen = new OffscreenCanvas(grey.width, grey.height).getContext("2d");
  pen.drawImage(grey, 0, 0);
  pen.globalCompositeOperation = "multiply";
  pen.fillStyle = colour("attention");
  pen.fillRect(0, 0, grey.width, grey.height);
  return pen.canvas;
}

// `paths` maps "model" or "person" to the left and right wheels' points in the frame.
export function drawWheelPaths(paths) {
  const svg = (tag, attributes, ...children) => {
    const made = document.createElementNS(byId("paths").namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  };
  const through = (points) => `M${points.join("L")}`;
  const groups = Object.entries(paths).map(([who, [left, right]]) =>
    svg(
      "g",
      { class: who },
      svg("path", { d: through([...left, ...right.toReversed()]) }),
      svg("path", { d: through(left) + through(right) }),
    ),
  );
  byId("paths").replaceChildren(...groups);
}

// A pen that works in CSS pixels on a sharp, empty canvas.
export function freshPen(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineJoin = pen.lineCap = "round";
  pen.font = "10px system-ui, sans-serif";
  return { pen, width, height };
}

// A point with a NaN in it leaves a gap.
function stroke(pen, points, colourName, width_px) {
  pen.beginPath();
  let isDown = false;
  for (const [x, y] of points) {
    if (!Number.isNaN(x + y)) pen[isDown ? "lineTo" : "moveTo"](x, y);
    isDown = !Number.isNaN(x + y);
  }
  pen.strokeStyle = colour(colourName);
  pen.lineWidth = width_px;
  pen.stroke();
}

// The least whole number of quarters that holds all of that steering.
export const steeringRange = (values) => {
  const reach = Math.ceil(4 * values.reduce((most, value) => Math.max(most, Math.abs(value) || 0), 0.25)) / 4;
  return [-reach, reach];
};

// `ticks` are [time, label]. A band is { from_s, to_s, colour }, and a line is { points, colour, dashed }.
// A line with its own `range` may have `marks` in a `unit`, which are written on the right.
export function drawChart(canvas, { from_s, to_s, range, ticks, lines, bands = [], cursor_s }) {
  const { pen, width, height: fullHeight } = freshPen(canvas);
  const height = fullHeight - AXIS_PX;
  const x = (time_s) => (width * (time_s - from_s)) / (to_s - from_s);
  const y = (value, [low, high] = range) => 2 + ((height - 4) * (high - value)) / (high - low);
  pen.globalAlpha = 0.25;
  for (const band of bands) {
    pen.fillStyle = colour(band.colour);
    pen.fillRect(x(band.from_s), 0, Math.max(1, x(band.to_s) - x(band.from_s)), height);
  }
  pen.globalAlpha = 1;
  pen.fillStyle = colour("quiet");
  for (const [time_s, label] of ticks) {
    stroke(
      pen,
      [
        [x(time_s), 0],
        [x(time_s), height],
      ],
      "line",
      1,
    );
    const label_px = pen.measureText(label).width;
    pen.fillText(label, Math.min(Math.max(x(time_s) - label_px / 2, 0), width - label_px), fullHeight - 2);
  }
  stroke(
    pen,
    [
      [0, y(0)],
      [width, y(0)],
    ],
    "road",
    1,
  );
  pen.fillText(String(range[1]), 2, 9);
  for (const line of lines) {
    pen.setLineDash(line.dashed ? [3, 5] : []);
    stroke(
      pen,
      line.points.map(([time_s, value]) => [x(time_s), y(value, line.range)]),
      line.colour,
      1.6,
    );
  }
  for (const line of lines) {
    pen.fillStyle = colour(line.colour);
    for (const mark of line.marks ?? []) {
      const label = `${mark} ${line.unit}`;
      const [left, middle] = [width - pen.measureText(label).width, y(mark, line.range)];
      pen.clearRect(left - 2, middle - 5, width, 11);
      pen.fillText(label, left, middle + 4);
    }
  }
  if (cursor_s !== undefined)
    stroke(
      pen,
      [
        [x(cursor_s), 0],
        [x(cursor_s), height],
      ],
      "text",
      1.5,
    );
}

// Each piece is { points, colour }, in metres east and north. Returns the function that places such a point.
export function drawMap(canvas, pieces, car) {
  const { pen, width, height } = freshPen(canvas);
  const points = pieces.flatMap((piece) => piece.points);
  const [[west, east], [south, north]] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const fit = (size_px, span_m) => (size_px - 2 * MAP_MARGIN_PX) / Math.max(span_m, 20);
  const scale = Math.min(fit(width, east - west), fit(height, north - south));
  const place = ([x, z]) => [
    width / 2 + (x - (west + east) / 2) * scale,
    height / 2 - (z - (south + north) / 2) * scale,
  ];
  for (const piece of pieces) stroke(pen, piece.points.map(place), piece.colour, 4);
  pen.beginPath();
  pen.arc(...place(car), 5, 0, 2 * Math.PI);
  pen.fillStyle = colour("text");
  pen.fill();
  return place;
}
