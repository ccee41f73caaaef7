// Editing surfaces and the fovea: drag through a stretch, or set its points one by one.

import { edit } from "./changes.js";
import { rowsThrough, steadied, withPoint } from "./curves.js";
import { $ } from "./dom.js";
import { choose, tell } from "./messages.js";
import { positionOf } from "./positions.js";
import { set, state } from "./state.js";

export const LINE_TOOLS = ["draw", "unmeasurable", "restore"];

const point = ({ column, row }) => [Math.round(column), row];

/** Extends a dragged sketch from the place `previous` to `next`. It began at `first`. */
export function dragSketch(first, previous, next) {
  const draws = state.tool === "draw" && state.sketch;
  const points = draws
    ? withPoint(state.sketch.points, point(next), point(previous)[0])
    : withPoint([point(first)], point(next));
  set({ sketch: { points } });
}

/** What a click at `place` does. */
export function setPoint(place, event) {
  const clicked = [...(state.sketch?.clicked ?? []), point(place)];
  sketchThrough(clicked);
  if (state.tool !== "draw" && clicked.length > 1) saveSketch(event);
}

function sketchThrough(clicked) {
  const points = clicked.reduce((earlier, one) => withPoint(earlier, one), []);
  set({ sketch: clicked.length ? { clicked, points } : null });
}

export const removePoint = () => sketchThrough(state.sketch?.clicked?.slice(0, -1) ?? []);

/** With Shift, a stretch is marked or restored on every surface. */
export function saveSketch({ shiftKey } = {}) {
  const { tool, sketch, frame, scan } = state;
  if (!sketch || sketch.points.length < 2) return set({ sketch: null });
  const stretch = { bscan: frame.bscan, start: sketch.points[0][0], stop: sketch.points.at(-1)[0] + 1 };
  if (tool === "draw") {
    const rows = rowsThrough(sketch.points);
    stretch.rows = (sketch.clicked ? rows : steadied(rows)).map((row) => Math.round(100 * row) / 100);
  }
  const surfaces = shiftKey && tool !== "draw" ? scan.surfaces.map(({ name }) => name) : [state.surface];
  edit({ action: tool, stretches: surfaces.map((surface) => ({ surface, ...stretch })) });
  set({ sketch: null });
}

/** Asks about points that are not saved yet, before something that would lose them. False means: stay. */
export async function settleSketch() {
  if ($("choose").open) return false;
  const answers = { save: "Save it", discard: "Discard it", "": "Keep drawing" };
  const answer = state.sketch.points.length < 2 ? "discard" : await choose("This line is not saved yet.", answers);
  if (answer === "save") saveSketch();
  if (answer === "discard") set({ sketch: null });
  return Boolean(answer);
}

export function placeFovea(center_mm) {
  edit({ action: "center", center_mm });
  set({ tool: "look" });
}

export const placeFoveaAt = ({ column }) => placeFovea(positionOf(state.scan, state.frame.bscan, column));

export async function carry() {
  if (state.sketch && !(await settleSketch())) return;
  const [reach, most] = [$("reach").valueAsNumber, state.session.limits.reach];
  if (!Number.isInteger(reach) || reach < 1 || reach > most) {
    return tell(`Beside “Carry”, enter how many B-scans on each side, from 1 to ${most}.`, { error: true });
  }
  const scan = await edit({ action: "carry", reach });
  if (scan) tell(`${scan.history.at(-1).words}. Carried lines are dotted: look through them.`);
}
