// The open scan in numbers: its main features, and what is under the cursor.

import { $, el } from "./dom.js";
import { number, signed } from "./numbers.js";
import { state, watch } from "./state.js";

const NOTABLE_MOVE_MM = 0.005;
const EDITED = { 1: "edited", 2: "carried" };

export function startMeasurements() {
  watch(["scan"], () => state.scan && showFeatures());
  watch(["cursor", "frame", "surface"], showReadout);
}

/** A feature; marked, with its change, if that has moved since the scan was opened. */
function cell({ name, words }, digits) {
  const [now, before] = [state.scan.row[name], state.opened.row[name]];
  const fine = digits + 1;
  const moved = number(now, digits) !== number(before, digits);
  const change = moved && now !== null && before !== null ? ` (${signed(now - before, fine)} since opening)` : "";
  const title = `${words}: ${now === null ? "not measurable" : number(now, fine)}${change}`;
  return el("td", { class: moved ? "moved" : null, title, "data-feature": name }, number(now, digits));
}

function table({ title, heads, rows, digits }) {
  const headings = heads.map(({ short, words }) => el("th", { title: words }, short));
  const line = ({ words, color, cells }) => {
    const swatch = color && el("i", { style: { background: color } });
    const values = cells.map((one) => cell(one, digits));
    return el("tr", {}, el("th", {}, swatch, words), values);
  };
  return el("table", {}, el("tr", { class: "heading" }, el("th", {}, title), headings), rows.map(line));
}

function showFeatures() {
  const { scan, session } = state;
  $("features").replaceChildren(...scan.tables.map(table));
  // An edit can move the fovea that is found, and with it every value.
  const moveMm = Math.hypot(...scan.center_mm.map((mm, axis) => mm - state.opened.center_mm[axis]));
  const move = moveMm > NOTABLE_MOVE_MM && el("span", { class: "moved" }, `; moved ${number(1000 * moveMm)} µm`);
  $("centre").replaceChildren(`Grid on ${session.centers[scan.row.center]}`, move || "");
}

function showReadout() {
  const { cursor, frame, scan, surface } = state;
  if (!cursor || !frame) return $("readout").replaceChildren();
  const column = Math.round(cursor.column);
  const retina = number((frame.rows.bm[column] - frame.rows.ilm[column]) * scan.row.axial_um);
  const lesion = scan.lesions[frame.lesions?.[Math.round(cursor.row) * scan.shape[2] + column] - 1];
  const sure = EDITED[frame.edited[surface][column]] ?? `confidence ${number(frame.confidence[surface][column], 2)}`;
  $("readout").textContent = `Retina ${retina} µm · ${lesion?.words ?? `${surface.toUpperCase()} ${sure}`}`;
}
