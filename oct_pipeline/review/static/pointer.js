// The pointer on the B-scan, and the keys that stand in for it. What they do depends on the tool.

import { $ } from "./dom.js";
import { BRUSH_TOOLS, dragBrush, removeAt, saveStroke } from "./lesion_tools.js";
import { dragSketch, LINE_TOOLS, placeFoveaAt, saveSketch, setPoint } from "./line_tools.js";
import { stepBy } from "./navigation.js";
import { set, state } from "./state.js";
import { panBy, revealCursor, under, within, zoomBy } from "./viewport.js";

// A hand that slips less than this has clicked.
const DRAG_PX = 12;
const WHEEL_STEP = 40;
let press = null;
let wheelTurned = 0;

export function startPointer() {
  const canvas = $("bscan");
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("pointerdown", down);
  canvas.addEventListener("pointermove", move);
  canvas.addEventListener("pointerup", up);
  canvas.addEventListener("pointercancel", cancel);
  canvas.addEventListener("dblclick", saveSketch);
  canvas.addEventListener("wheel", wheel, { passive: false });
}

function down(event) {
  if (!state.frame) return;
  $("bscan").setPointerCapture(event.pointerId);
  const pans = event.button > 0 || state.tool === "look";
  press = { x: event.clientX, y: event.clientY, at: under(event), pans, frame: state.frame };
  set({ cursor: press.at });
  if (!pans && BRUSH_TOOLS.includes(state.tool)) dragBrush(press.at, press.at);
}

function move(event) {
  if (!state.frame) return;
  if (press?.pans) {
    panBy(event.clientX - press.x, event.clientY - press.y);
    return Object.assign(press, { x: event.clientX, y: event.clientY });
  }
  const [previous, cursor] = [state.cursor, under(event)];
  set({ cursor });
  if (!press) return;
  if (state.stroke) return dragBrush(previous, cursor);
  // Among clicked points, a press only ever adds one more.
  if (!LINE_TOOLS.includes(state.tool) || state.sketch?.clicked) return;
  press.dragged ||= Math.hypot(event.clientX - press.x, event.clientY - press.y) > DRAG_PX;
  if (press.dragged) dragSketch(press.at, previous, cursor);
}

function up(event) {
  const ended = press;
  press = null;
  if (!ended || ended.pans || ended.frame.grey !== state.frame?.grey) return;
  if (state.stroke) saveStroke();
  else if (ended.dragged) saveSketch(event);
  else click(ended.at, event);
}

function click(place, event) {
  if (LINE_TOOLS.includes(state.tool)) setPoint(place, event);
  else if (state.tool === "fovea") placeFoveaAt(place);
  else if (state.tool === "remove") removeAt(place, event);
  else if (BRUSH_TOOLS.includes(state.tool)) {
    dragBrush(place, place);
    saveStroke();
  }
}

export const clickAtCursor = (event) => state.cursor && click(state.cursor, event);

function wheel(event) {
  event.preventDefault();
  if (!state.frame || press) return;
  const amount = event.deltaMode ? Math.sign(event.deltaY) * 100 : event.deltaY;
  if (event.ctrlKey || event.metaKey) return zoomBy(Math.exp(-amount / 400));
  wheelTurned += amount;
  if (Math.abs(wheelTurned) < WHEEL_STEP) return;
  stepBy(-Math.sign(wheelTurned));
  wheelTurned = 0;
}

/** Moves the cursor by keys. It first appears on the chosen surface, in the middle of the view. */
export function nudge(columns, rows) {
  const column = Math.round(state.view.column);
  const from = state.cursor ?? { column, row: state.frame.rows[state.surface][column] || state.view.row };
  set({ cursor: within({ column: from.column + columns, row: from.row + rows }) });
  revealCursor();
}

/** Drops the edit that is being made; if there is none, puts the tool down. */
export function cancel() {
  press = null;
  set(state.sketch || state.stroke ? { sketch: null, stroke: null } : { tool: "look" });
}
