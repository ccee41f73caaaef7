// Painting lesions, the bars of other endpoints, and the brush, over the B-scan.

import { unsavedHere } from "./changes.js";
import { channels, el, label } from "./dom.js";
import { BRUSH_TOOLS } from "./lesion_tools.js";
import { clamp } from "./numbers.js";
import { anatomyRow, state } from "./state.js";

// The fill is faint so that the tissue shows through; the rim is strong.
const FILL_ALPHA = 70;
const RIM_ALPHA = 230;
const overlay = { canvas: el("canvas"), labels: null };

/** A picture of a B-scan's labels, in which 0 is no lesion and 1 is the first class. */
function pictureOf(labels, width, height) {
  if (overlay.labels === labels) return overlay.canvas;
  const colors = state.scan.lesions.map(({ color }) => channels(color));
  const image = new ImageData(width, height);
  for (let i = 0; i < labels.length; i++) {
    if (!labels[i]) continue;
    const inside = [i - 1, i + 1, i - width, i + width].every((beside) => labels[beside] === labels[i]);
    image.data.set([...colors[labels[i] - 1], inside ? FILL_ALPHA : RIM_ALPHA], 4 * i);
  }
  overlay.labels = labels;
  Object.assign(overlay.canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  return overlay.canvas;
}

/** A bar along the foot of the image wherever an endpoint such as atrophy was found, with its name. */
export function paintEndpointBars(context, { x }, width, foot) {
  const found = state.scan.marks.filter(({ runs }) => state.lesions && runs[state.frame.bscan].length);
  found.forEach(({ words, color, runs }, place) => {
    const spans = runs[state.frame.bscan].map(([start, stop]) => [x(start - 0.5), x(stop) - x(start)]);
    const top = foot - 5 - 18 * place;
    context.fillStyle = color;
    for (const [left, wide] of spans) context.fillRect(left, top, wide, 3);
    const [left, wide] = spans.reduce((a, b) => (b[1] > a[1] ? b : a));
    label(context, words, clamp(left + wide / 2, 130, width - 130), top - 6, { size: 10, color });
  });
}

export function paintLesions(context, { x, y }) {
  const { frame, scan, stroke, tool, cursor } = state;
  const [, rows, columns] = scan.shape;
  if (frame.lesions && state.lesions) {
    context.drawImage(pictureOf(frame.lesions, columns, rows), x(-0.5), y(-0.5), x(columns) - x(0), y(rows) - y(0));
  }
  const unsaved = unsavedHere("patches");
  if (stroke) unsaved.push({ action: tool, lesion: state.lesion, runs: stroke.runs });
  for (const { action, lesion, runs, refused } of unsaved) {
    const color = (action === "brush" && anatomyRow(lesion)?.color) || "#ffffff";
    context.fillStyle = refused ? "#ff3b30aa" : `${color}88`;
    context.beginPath();
    for (const [column, top, stop] of runs) context.rect(x(column - 0.5), y(top - 0.5), x(1) - x(0), y(stop) - y(top));
    context.fill();
  }
  if (cursor && BRUSH_TOOLS.includes(tool)) {
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 1 }).beginPath();
    context.arc(x(cursor.column), y(cursor.row), state.brushPx / 2, 0, 2 * Math.PI);
    context.stroke();
  }
}
