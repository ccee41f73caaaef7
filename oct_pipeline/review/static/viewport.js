// Which part of the B-scan is on screen. Columns and rows have their pixels' centres at whole numbers.

import { $ } from "./dom.js";
import { set, state, watch } from "./state.js";

const MARGIN_ROWS = 45;
const MAX_ZOOM = 16;
/** The height of the band under the image that shows each surface's confidence. */
export const BAND_PX = 40;

watch(["opened"], fit);

export function fit() {
  const {
    shape,
    occupied_rows: [top, bottom],
  } = state.opened;
  set({ view: { zoom: 1, column: (shape[2] - 1) / 2, row: (top + bottom) / 2 } });
}

/** Screen pixels for a column and for a row, and the middle of the image's area. */
export function scales() {
  const { clientWidth: width, clientHeight } = $("bscan");
  const {
    row,
    shape,
    occupied_rows: [top, bottom],
  } = state.opened;
  const height = clientHeight - BAND_PX;
  const tall = (state.session.depth_stretch * row.axial_um) / row.lateral_um;
  const across = (state.view.zoom * width) / shape[2];
  // Where the window is too low for the usual stretch, the depth gives way and the width is kept.
  const down = Math.min(across * tall, (state.view.zoom * height) / (bottom - top + 2 * MARGIN_ROWS));
  return { across, down, middleX: width / 2, middleY: height / 2 };
}

/** Functions from a column and a row to the canvas's x and y. */
export function toScreen() {
  const [{ across, down, middleX, middleY }, { view }] = [scales(), state];
  return { x: (column) => middleX + (column - view.column) * across, y: (row) => middleY + (row - view.row) * down };
}

/** The place under a pointer, held within the image. */
export function under({ clientX, clientY }) {
  const [{ across, down, middleX, middleY }, box] = [scales(), $("bscan").getBoundingClientRect()];
  return within({
    column: state.view.column + (clientX - box.left - middleX) / across,
    row: state.view.row + (clientY - box.top - middleY) / down,
  });
}

export function within({ column, row }) {
  const [, rows, columns] = state.opened.shape;
  return { column: Math.max(0, Math.min(columns - 1, column)), row: Math.max(0, Math.min(rows - 1, row)) };
}

/** Zooms about the cursor, which stays where it is on screen. */
export function zoomBy(factor) {
  const { view } = state;
  const zoom = Math.max(0.5, Math.min(MAX_ZOOM, view.zoom * factor));
  const about = state.cursor ?? view;
  const moved = (axis) => about[axis] + ((view[axis] - about[axis]) * view.zoom) / zoom;
  set({ view: { zoom, column: moved("column"), row: moved("row") } });
}

export function panBy(x, y) {
  const [{ across, down }, { view }] = [scales(), state];
  set({ view: { zoom: view.zoom, ...within({ column: view.column - x / across, row: view.row - y / down }) } });
}

/** Pans just enough to show the cursor. */
export function revealCursor() {
  const [{ middleX, middleY }, { x, y }] = [scales(), toScreen()];
  const excess = (at, middle) => Math.max(0, Math.min(2 * middle, at)) - at;
  panBy(excess(x(state.cursor.column), middleX), excess(y(state.cursor.row), middleY));
}
