// Editing lesions: brushing, erasing, and removing one whole.

import { edit } from "./changes.js";
import { set, state } from "./state.js";
import { scales } from "./viewport.js";

export const BRUSH_TOOLS = ["brush", "erase"];
export const LESION_TOOLS = [...BRUSH_TOOLS, "remove"];

/** Adds to the stroke every pixel whose centre the brush, a circle on screen, passes over between two places. */
export function dragBrush(from, to) {
  const [, rows, columns] = state.scan.shape;
  const { across, down } = scales();
  const radius = state.brushPx / 2;
  const pixels = state.stroke?.pixels ?? new Uint8Array(rows * columns);
  const [wayX, wayY] = [(to.column - from.column) * across, (to.row - from.row) * down];
  const span = (a, b, reach, size) => [
    Math.max(0, Math.ceil(Math.min(a, b) - reach)),
    Math.min(size - 1, Math.floor(Math.max(a, b) + reach)),
  ];
  const [left, right] = span(from.column, to.column, radius / across, columns);
  const [top, bottom] = span(from.row, to.row, radius / down, rows);
  for (let column = left; column <= right; column++) {
    for (let row = top; row <= bottom; row++) {
      const [x, y] = [(column - from.column) * across, (row - from.row) * down];
      const share = Math.max(0, Math.min(1, (x * wayX + y * wayY) / (wayX ** 2 + wayY ** 2 || 1)));
      if (Math.hypot(x - share * wayX, y - share * wayY) <= radius) pixels[column * rows + row] = 1;
    }
  }
  // Zoomed far in, the brush is smaller than a pixel.
  pixels[Math.round(to.column) * rows + Math.round(to.row)] = 1;
  set({ stroke: { pixels, runs: runsOf(pixels, rows) } });
}

/** The marked pixels, which are stored column by column, as [column, first row, row after the last]. */
function runsOf(pixels, rows) {
  const runs = [];
  let start = pixels.indexOf(1);
  while (start >= 0) {
    const column = Math.floor(start / rows);
    let stop = start;
    while (pixels[stop] && stop < (column + 1) * rows) stop++;
    runs.push([column, start - column * rows, stop - column * rows]);
    start = pixels.indexOf(1, stop);
  }
  return runs;
}

export function saveStroke() {
  const { stroke, tool, frame } = state;
  if (!stroke) return;
  const lesion = tool === "brush" ? state.lesion : "";
  edit({ action: tool, patches: [{ lesion, bscan: frame.bscan, runs: stroke.runs }] });
  set({ stroke: null });
}

/** With Shift, the lesion also goes from the other B-scans that it reaches into. */
export function removeAt({ column, row }, { shiftKey }) {
  const pixel = [state.frame.bscan, Math.round(row), Math.round(column)];
  edit({ action: "remove", pixel, through_volume: shiftKey });
}
