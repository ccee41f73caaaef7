// The en-face map or the localizer, beside the B-scan. They share a cursor with it.

import { array } from "./api.js";
import { $, clearedCanvas } from "./dom.js";
import { colored, colorScale, DOUBT, GREYS, paintGrid, paintSides, rangeOf } from "./fundus.js";
import { placeFovea } from "./line_tools.js";
import { Menu } from "./menu.js";
import { complain } from "./messages.js";
import { goTo } from "./navigation.js";
import { number } from "./numbers.js";
import { nearest, positionOf, project } from "./positions.js";
import { set, state, watch } from "./state.js";

export let mapMenu;
let mapPicture = null;
let localizerPicture = null;

// A line scan has no area to map.
const hasMaps = () => state.scan.shape[0] > 1;
const showsLocalizer = () => state.scan.localizer && (state.localizer || !hasMaps());

export function startEnFace() {
  const canvas = $("map");
  mapMenu = new Menu("map-name", () => {
    set({ localizer: false });
    loadMap();
  });
  canvas.addEventListener("pointerdown", (event) => {
    if (!state.scan) return;
    if (state.tool === "fovea") return placeFovea(pointAt(event));
    canvas.setPointerCapture(event.pointerId);
    follow(event, true);
  });
  canvas.addEventListener("pointermove", (event) =>
    follow(event, event.buttons && canvas.hasPointerCapture(event.pointerId)),
  );
  watch(["scanId"], () => {
    mapPicture = null;
    localizerPicture = null;
  });
  watch(["scan"], loadMap);
  watch(["opened"], loadLocalizer);
  watch(["frame", "cursor", "grid", "localizer"], paint);
  new ResizeObserver(paint).observe(canvas.parentNode);
}

/** The square of the fundus that is on screen, in millimetres. */
function square() {
  const { localizer, map_middle_mm, map_half_width_mm } = state.scan;
  if (!showsLocalizer()) return { middle: map_middle_mm, half: map_half_width_mm };
  return { middle: localizer.size_mm.map((mm) => mm / 2), half: Math.max(...localizer.size_mm) / 2 };
}

function pointAt({ offsetX, offsetY }) {
  const { middle, half } = square();
  return [offsetX, offsetY].map((at, axis) => middle[axis] + ((2 * at) / $("map").clientWidth - 1) * half);
}

function follow(event, pressed) {
  if (!state.frame) return;
  const { scan, frame } = state;
  const { bscan, column } = pressed ? nearest(scan, pointAt(event)) : project(scan, frame.bscan, pointAt(event));
  set({ cursor: { column, row: frame.rows[state.surface][Math.round(column)] || state.view.row } });
  if (pressed) goTo(bscan);
}

async function loadMap() {
  const { scan, session } = state;
  if (!scan) return;
  mapMenu.fill(scan.maps);
  const map = mapMenu.chosen;
  const values = hasMaps() && (await array(`scans/${scan.row.scan_id}/maps/${map.name}`, Float32Array).catch(complain));
  if (scan !== state.scan || map !== mapMenu.chosen) return;
  const colors = { confidence: DOUBT, grey: GREYS }[map.scale] ?? session.thickness_colors;
  const range = ["confidence", "share"].includes(map.scale) ? [0, 1] : rangeOf(values || []);
  mapPicture = values ? colored(values, range, colors) : null;
  const scale = colorScale(number(range[0]), `${number(range[1])} ${map.unit}`, colors);
  $("map-name").hidden = !hasMaps();
  $("fundus").hidden = !hasMaps() && !scan.localizer;
  $("map-scale").replaceChildren(...(values ? scale : []));
  paint();
}

async function loadLocalizer() {
  const { row, localizer } = state.opened;
  const grey = localizer && (await array(`scans/${row.scan_id}/localizer`, Uint8Array).catch(complain));
  if (!grey || row.scan_id !== state.scanId) return;
  localizerPicture = colored(grey, [0, 255], GREYS, localizer.width);
  paint();
}

function paint() {
  const { scan, frame, cursor } = state;
  const { context, width } = clearedCanvas($("map"));
  if (!frame || !width) return;
  const { middle, half } = square();
  const scale = width / (2 * half);
  const at = (point) => point.map((mm, axis) => width / 2 + (mm - middle[axis]) * scale);
  const paintLine = (bscan, strokeStyle, lineWidth) => {
    Object.assign(context, { strokeStyle, lineWidth }).beginPath();
    for (const ends of [scan.starts_mm, scan.ends_mm]) context.lineTo(...at(ends[bscan]));
    context.stroke();
  };
  const onLocalizer = showsLocalizer();
  $("map").dataset.shows = onLocalizer ? "localizer" : "map";
  $("map-scale").style.visibility = onLocalizer ? "hidden" : "";
  if (onLocalizer && localizerPicture) {
    context.drawImage(localizerPicture, ...at([0, 0]), ...scan.localizer.size_mm.map((mm) => mm * scale));
    for (const bscan of [0, scan.shape[0] - 1]) paintLine(bscan, "#58cf8b", 1);
  }
  if (!onLocalizer && mapPicture) context.drawImage(mapPicture, 0, 0, width, width);
  paintLine(frame.bscan, "#ff5fd2", 1.5);
  const value = (subfield) => scan.row[`${mapMenu.chosen.name}_${subfield}_mean`];
  const text = (subfield) =>
    !onLocalizer && mapPicture && value(subfield) !== undefined ? number(value(subfield)) : "";
  if (state.grid) paintGrid(context, at(scan.center_mm), scale, scan.sides, text);
  paintSides(context, width, scan.sides);
  if (!cursor) return;
  Object.assign(context, { strokeStyle: "#fff", fillStyle: "#ff5fd2", lineWidth: 1.5 }).beginPath();
  context.arc(...at(positionOf(scan, frame.bscan, cursor.column)), 4, 0, 2 * Math.PI);
  context.fill();
  context.stroke();
}
