// Opening scans, and moving through their B-scans.

import { array, json } from "./api.js";
import { $ } from "./dom.js";
import { settleSketch } from "./line_tools.js";
import { complain } from "./messages.js";
import { clamp } from "./numbers.js";
import { queueRow } from "./queue.js";
import { recall, remember, set, state } from "./state.js";

const READ_AHEAD = [1, -1, 2, -2, 3, -3];
const LINE_ARRAYS = ["rows", "confidence", "edited", "model", "device"];
const images = new Map();
const overlays = new Map();
let wantedBscan = 0;
let latestOpening = 0;

/** Shows `text` in place of the B-scan; without it, the B-scan again. */
export function cover(text) {
  Object.assign($("cover"), { textContent: text ?? "", hidden: !text });
  document.body.dataset.loading = Boolean(text);
}

/** With `returning`, as after a reload or Back, the scan opens where the reader left it. */
export async function openScan(scanId, { returning = false, justDecided = null } = {}) {
  if (state.sketch && !(await settleSketch())) return history.replaceState(null, "", `#${state.scanId}`);
  const opening = ++latestOpening;
  const inPlace = !state.scanId || location.hash === `#${scanId}`;
  history[inPlace ? "replaceState" : "pushState"](null, "", `#${scanId}`);
  const nothingOpen = { scan: null, frame: null, cursor: null, sketch: null, stroke: null, tool: "look" };
  set({ scanId, row: queueRow(scanId), justDecided, ...nothingOpen });
  images.clear();
  overlays.clear();
  cover("Reading the export…");
  while (opening === latestOpening) {
    try {
      const scan = await json(`scans/${scanId}`);
      if (opening !== latestOpening) return;
      const frame = await frameOf(scan, (returning ? recall(`bscan ${scanId}`) : null) ?? scan.opening_bscan);
      if (opening !== latestOpening) return;
      cover();
      wantedBscan = frame.bscan;
      set({ scan, opened: scan, frame, ...choicesWithin(scan) });
      return arrived();
    } catch (error) {
      if (opening === latestOpening) cover(error.message);
      // The server is still looking for the export.
      if (error.status !== 503) return;
    }
  }
}

/** The chosen surface and lesion class, or others if this scan lacks them. */
function choicesWithin({ surfaces, lesions }) {
  const kept = (rows, chosen) => (rows.find(({ name }) => name === chosen) ?? rows[0])?.name;
  return { surface: kept(surfaces, state.surface), lesion: kept(lesions, state.lesion) };
}

/** Takes the server's newer view of the open scan. */
export async function update(scan) {
  const isNews = () => scan.row.scan_id === state.scan?.row.scan_id && scan.history.length >= state.scan.history.length;
  if (!isNews()) return;
  overlays.clear();
  let frame;
  do frame = await frameOf(scan, wantedBscan);
  while (frame.bscan !== wantedBscan && isNews());
  if (isNews()) set({ scan, frame, ...choicesWithin(scan) });
}

export async function goTo(bscan) {
  const within = clamp(bscan, 0, state.scan.shape[0] - 1);
  if (state.stroke || (state.sketch && within !== state.frame.bscan && !(await settleSketch()))) return;
  const { scan } = state;
  wantedBscan = within;
  if (wantedBscan === state.frame.bscan) return;
  const frame = await frameOf(scan, wantedBscan).catch(complain);
  if (frame?.bscan !== wantedBscan || scan !== state.scan) return;
  set({ frame, sketch: null });
  arrived();
}

export const stepBy = (count) => goTo(wantedBscan + count);

/** The next B-scan in order of doubt. */
export function nextDoubtful() {
  const { doubt } = state.scan;
  const order = [...doubt.keys()].sort((a, b) => doubt[b] - doubt[a]);
  goTo(order[(order.indexOf(wantedBscan) + 1) % order.length]);
}

/** Notes the reader's place, and fetches the B-scans around it. */
function arrived() {
  remember(`bscan ${state.scanId}`, wantedBscan);
  for (const bscan of READ_AHEAD.map((step) => wantedBscan + step)) {
    if (bscan >= 0 && bscan < state.scan.shape[0]) frameOf(state.scan, bscan).catch(() => {});
  }
}

function cached(cache, path, Type) {
  if (!cache.has(path)) {
    cache.set(path, array(path, Type));
    cache.get(path).catch(() => cache.delete(path));
  }
  return cache.get(path);
}

async function frameOf(scan, bscan) {
  const path = `scans/${scan.row.scan_id}/bscans/${bscan}`;
  const [grey, values, lesions] = await Promise.all([
    cached(images, `${path}/image`, Uint8Array),
    cached(overlays, `${path}/lines`, Float32Array),
    scan.lesions.length ? cached(overlays, `${path}/lesions`, Uint8Array) : null,
  ]);
  const width = scan.shape[2];
  const frame = { bscan, grey, lesions };
  let start = 0;
  for (const part of LINE_ARRAYS) {
    frame[part] = {};
    for (const { name } of scan.surfaces) {
      frame[part][name] = values.subarray(start, start + width);
      start += width;
    }
  }
  return frame;
}
