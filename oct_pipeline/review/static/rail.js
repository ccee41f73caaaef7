// The rail beside the B-scan: each B-scan's doubt, which ones are edited, and which have been on screen.

import { $, clearedCanvas } from "./dom.js";
import { goTo } from "./navigation.js";
import { state, watch } from "./state.js";

const seen = new Set();

export function startRail() {
  const canvas = $("rail-canvas");
  canvas.title = "B-scans, the last on top. Bar: doubt. Blue: edited. Lighter: seen.";
  const pick = (event) => {
    if (event.buttons && state.scan) goTo(Math.floor((1 - event.offsetY / canvas.clientHeight) * state.scan.shape[0]));
  };
  canvas.addEventListener("pointerdown", (event) => (canvas.setPointerCapture(event.pointerId), pick(event)));
  canvas.addEventListener("pointermove", pick);
  watch(["scanId"], () => seen.clear());
  watch(["frame", "scan"], paint);
  new ResizeObserver(paint).observe($("rail"));
}

function paint() {
  const { scan, frame } = state;
  if (!frame) return;
  $("rail").hidden = scan.shape[0] === 1;
  seen.add(frame.bscan);
  const { context, width, height } = clearedCanvas($("rail-canvas"));
  const step = height / scan.shape[0];
  const full = Math.max(0.1, ...scan.doubt);
  scan.doubt.forEach((doubt, bscan) => {
    const box = (color, left, wide) => {
      context.fillStyle = color;
      context.fillRect(left, height - (bscan + 1) * step, wide, step > 4 ? step - 1 : step);
    };
    box(bscan === frame.bscan ? "#fff" : seen.has(bscan) ? "#39424f" : "#1d222a", 0, width);
    box("#e0a52f", 0, ((width - 14) * doubt) / full);
    if (scan.edited[bscan]) box("#4da0ff", width - 6, 6);
  });
}
