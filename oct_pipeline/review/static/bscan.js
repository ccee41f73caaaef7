// Painting the B-scan with its lines.

import { unsavedHere } from "./changes.js";
import { rowsThrough } from "./curves.js";
import { $, clearedCanvas, label } from "./dom.js";
import { paintEndpointBars, paintLesions } from "./lesion_overlay.js";
import { LINE_TOOLS } from "./line_tools.js";
import { capitalized } from "./numbers.js";
import { endSides, project } from "./positions.js";
import { anatomyRow, state, watch } from "./state.js";
import { BAND_PX, scales, toScreen } from "./viewport.js";

const SCALE_BAR_UM = 200;
const REFUSED_COLOR = "#ff3b30";
// The values of `frame.edited`.
const [BY_HAND, CARRIED] = [1, 2];
const picture = { canvas: document.createElement("canvas"), grey: null, levels: "" };

export function startBscan() {
  const shown = ["lines", "lesions", "confidence", "device", "model", "surface", "tool", "brushPx"];
  watch(["frame", "view", "cursor", "sketch", "stroke", "saving", "refused", ...shown], paint);
  for (const id of ["black", "white"]) $(id).addEventListener("input", paint);
  new ResizeObserver(paint).observe($("picture"));
}

function paint() {
  const { frame, scan, view } = state;
  const { context, width, height } = clearedCanvas($("bscan"));
  $("bscan").dataset.bscan = frame?.bscan ?? "";
  if (!frame || !view || !width) return;
  const [, rows, columns] = scan.shape;
  const screen = toScreen();
  const { x, y } = screen;
  context.drawImage(shaded(frame.grey, columns, rows), x(-0.5), y(-0.5), x(columns) - x(0), y(rows) - y(0));
  context.lineJoin = "round";
  paintLesions(context, screen);
  paintSurfaces(context, screen);
  paintSketch(context, screen, height);
  paintEndpointBars(context, screen, width, height - BAND_PX);
  paintMarks(context, screen, width, height - BAND_PX);
  paintBand(context, screen, width, height - BAND_PX);
}

/** The greys under the chosen black and white levels. */
function shaded(grey, width, height) {
  const [black, white] = [$("black").valueAsNumber, $("white").valueAsNumber];
  if (picture.grey !== grey || picture.levels !== `${black} ${white}`) {
    const table = new Uint8ClampedArray(1024).map((_, i) =>
      i % 4 === 3 ? 255 : (255 * ((i >> 2) - black)) / Math.max(white - black, 1),
    );
    const image = new ImageData(width, height);
    const [colors, pixels] = [new Uint32Array(table.buffer), new Uint32Array(image.data.buffer)];
    for (let i = 0; i < grey.length; i++) pixels[i] = colors[grey[i]];
    Object.assign(picture, { grey, levels: `${black} ${white}` });
    Object.assign(picture.canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  }
  return picture.canvas;
}

/** Strokes a line of rows wherever it is known and `wanted`. */
function stroke(context, { x, y }, rows, { color, width = 1.2, dash = [], start = 0, wanted = () => true }) {
  context.beginPath();
  let open = false;
  rows.forEach((row, i) => {
    const known = Number.isFinite(row);
    if (known && open) context.lineTo(x(start + i), y(row));
    else if (known) context.moveTo(x(start + i), y(row));
    open = known && wanted(i);
  });
  Object.assign(context, { strokeStyle: color, lineWidth: width }).setLineDash(dash);
  context.stroke();
}

function paintSurfaces(context, screen) {
  const { frame, scan, session } = state;
  const editing = LINE_TOOLS.includes(state.tool);
  for (const { name, color } of scan.surfaces) {
    if (state.device) stroke(context, screen, frame.device[name], { color: "#fff", dash: [7, 4] });
    if (state.model) stroke(context, screen, frame.model[name], { color, width: 1, dash: [7, 4] });
    if (!state.lines) continue;
    const doubted = (i) =>
      state.confidence && (frame.confidence[name][i] < session.doubtful || frame.edited[name][i] === CARRIED);
    let style = { color, width: 1.2 };
    if (editing) style = name === state.surface ? { color, width: 1.8 } : { color: `${color}99`, width: 1 };
    stroke(context, screen, frame.rows[name], { ...style, wanted: (i) => !doubted(i) });
    stroke(context, screen, frame.rows[name], { ...style, width: style.width + 0.6, dash: [2, 3], wanted: doubted });
  }
}

/** The edits that are being saved or were refused, and the one that is being made. */
function paintSketch(context, screen, height) {
  const { x, y } = screen;
  const shade = (color, start, stop) => {
    context.fillStyle = color;
    context.fillRect(x(start - 0.5), 0, x(stop) - x(start), height);
  };
  for (const { start, stop, rows, refused } of unsavedHere("stretches")) {
    const color = refused ? REFUSED_COLOR : "#ffffff";
    if (rows) stroke(context, screen, rows, { color, width: refused ? 3 : 1.2, start });
    else shade(`${color}22`, start, stop);
  }
  if (!state.sketch) return;
  const { points, clicked } = state.sketch;
  const [first, last] = [points[0][0], points.at(-1)[0]];
  if (state.tool !== "draw") return shade(`${anatomyRow(state.surface).color}44`, first, last + 1);
  stroke(context, screen, rowsThrough(points), { color: "#fff", width: 1.8, start: first });
  context.fillStyle = "#fff";
  if (clicked) for (const [column, row] of points) context.fillRect(x(column) - 3, y(row) - 3, 6, 6);
}

function paintMarks(context, { x, y }, width, height) {
  const { scan, frame, cursor } = state;
  const rule = (color, dash, ...corners) => {
    Object.assign(context, { strokeStyle: color, lineWidth: 1 }).setLineDash(dash);
    context.beginPath();
    for (const corner of corners) context.lineTo(...corner);
    context.stroke();
  };
  const center = project(scan, frame.bscan, scan.center_mm);
  if (frame.bscan === scan.central_bscan || center.distance < 0.02) {
    rule("#fff9", [3, 5], [x(center.column), 36], [x(center.column), height]);
    label(context, "grid centre", x(center.column), 30, { size: 11 });
  }
  if (cursor) {
    rule("#ffffff55", [], [x(cursor.column), 0], [x(cursor.column), height]);
    rule("#fff", [], [x(cursor.column) - 6, y(cursor.row)], [x(cursor.column) + 6, y(cursor.row)]);
  }
  const { across, down } = scales();
  const [wide, tall] = [(SCALE_BAR_UM * across) / scan.row.lateral_um, (SCALE_BAR_UM * down) / scan.row.axial_um];
  rule("#fff", [], [12.5, height - 12.5 - tall], [12.5, height - 12.5], [12.5 + wide, height - 12.5]);
  label(context, `${SCALE_BAR_UM} µm`, 18, height - 22, { align: "left", size: 11 });
  const [start, end] = endSides(scan, frame.bscan);
  label(context, capitalized(start), 10, 14, { align: "left" });
  label(context, capitalized(end), width - 10, 14, { align: "right" });
  label(context, `B-scan ${frame.bscan + 1} of ${scan.shape[0]}`, width / 2, 14);
}

/** The brighter, the more doubt; white where drawn, grey where marked unmeasurable, empty where missing. */
function laneColor({ name, color }, column) {
  const { rows, edited, confidence } = state.frame;
  const known = Number.isFinite(rows[name][column]);
  if (!known) return edited[name][column] ? "#777" : "#0000";
  if (edited[name][column] === BY_HAND) return "#fff";
  const doubt = (state.confidence && 1 - confidence[name][column]) || 0;
  return color + Math.min(255, 34 + 34 * Math.round(9 * doubt)).toString(16);
}

/** The band under the image, with a lane for each surface. */
function paintBand(context, { x }, width, top) {
  const surfaces = state.scan.surfaces.toSorted((a, b) => a.depth - b.depth);
  const lane = BAND_PX / surfaces.length;
  context.fillStyle = "#0b0d11";
  context.fillRect(0, top, width, BAND_PX);
  surfaces.forEach((surface, place) => {
    const colors = Array.from(state.frame.rows[surface.name], (_, column) => laneColor(surface, column));
    for (let start = 0, stop = 1; start < colors.length; stop++) {
      if (stop < colors.length && colors[stop] === colors[start]) continue;
      const [left, right] = [Math.round(x(start - 0.5)), Math.round(x(stop - 0.5))];
      context.fillStyle = colors[start];
      context.fillRect(left, top + place * lane + 1, right - left, lane - 1);
      start = stop;
    }
  });
}
