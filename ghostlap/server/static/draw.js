// Everything that is painted on a canvas.

export const CHART_SPAN_S = 20;
const FRAME_WIDTH_PX = 320;
const style = getComputedStyle(document.documentElement);
const colour = (name) => style.getPropertyValue(`--${name}`);

export function decodeJpeg(base64) {
  return createImageBitmap(new Blob([Uint8Array.from(atob(base64), (char) => char.charCodeAt(0))]));
}

function trace(pen, points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
}

// A pen that works in CSS pixels on a sharp, empty canvas.
function freshPen(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineJoin = "round";
  return { pen, width, height };
}

function tinted(grey) {
  const pen = new OffscreenCanvas(grey.width, grey.height).getContext("2d");
  pen.drawImage(grey, 0, 0);
  pen.globalCompositeOperation = "multiply";
  pen.fillStyle = "#ff3cc8";
  pen.fillRect(0, 0, grey.width, grey.height);
  return pen.canvas;
}

export function drawCamera(canvas, picture, frame, attention) {
  const pen = canvas.getContext("2d");
  const scale = canvas.width / FRAME_WIDTH_PX;
  pen.save();
  pen.scale(scale, scale);
  pen.drawImage(picture, 0, 0);
  if (attention) {
    pen.fillStyle = "#0006";
    pen.fillRect(0, 0, picture.width, picture.height);
    pen.globalCompositeOperation = "lighter";
    const glow = tinted(attention);
    pen.drawImage(glow, 0, 0);
    pen.drawImage(glow, 0, 0);
    pen.globalCompositeOperation = "source-over";
  }
  const [left, right] = frame.wheel_paths;
  pen.fillStyle = pen.strokeStyle = colour(frame.by_person ? "person" : "model");
  for (const side of [left, right]) {
    trace(pen, side);
    pen.stroke();
  }
  pen.globalAlpha = 0.22;
  trace(pen, [...left, ...right.toReversed()]);
  pen.fill();
  pen.restore();
}

// Each line is { value, colour, dashed }, where `value` reads a sample and gives null for a gap.
export function drawChart(canvas, samples, now_s, [low, high], lines) {
  const { pen, width, height } = freshPen(canvas);
  const x = (time_s) => width * (1 + (time_s - now_s) / CHART_SPAN_S);
  const y = (value) => 2 + ((height - 4) * (high - value)) / (high - low);
  pen.strokeStyle = colour("line");
  trace(pen, [[0, y(0)], [width, y(0)]]);
  pen.stroke();
  pen.fillStyle = colour("quiet");
  pen.fillText(String(high), 0, 9);
  pen.lineWidth = 1.8;
  for (const line of lines) {
    pen.strokeStyle = colour(line.colour);
    pen.setLineDash(line.dashed ? [4, 4] : []);
    pen.beginPath();
    let last_s = -Infinity;
    for (const sample of samples) {
      const value = line.value(sample);
      if (value !== null) pen[sample.time_s - last_s < 0.5 ? "lineTo" : "moveTo"](x(sample.time_s), y(value));
      last_s = value === null ? -Infinity : sample.time_s;
    }
    pen.stroke();
  }
}

export function drawMap(canvas, outline, car) {
  const { pen, width, height } = freshPen(canvas);
  const [xs, zs] = [0, 1].map((axis) => outline.map((point) => point[axis]));
  const span = (values) => Math.max(...values) - Math.min(...values);
  const middle = (values) => Math.min(...values) + span(values) / 2;
  const scale = Math.min((width - 20) / span(xs), (height - 20) / span(zs));
  const [midX, midZ] = [middle(xs), middle(zs)];
  const place = ([x, z]) => [width / 2 + (x - midX) * scale, height / 2 - (z - midZ) * scale];
  trace(pen, outline.map(place));
  pen.closePath();
  pen.strokeStyle = "#4a5668";
  pen.lineWidth = 6;
  pen.stroke();
  pen.beginPath();
  pen.arc(...place([car.x_m, car.z_m]), 6, 0, 2 * Math.PI);
  pen.fillStyle = colour("model");
  pen.fill();
}
