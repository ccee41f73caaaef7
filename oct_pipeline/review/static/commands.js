// Everything that the reader can do, once: the buttons, the keys and the list of keys all come from here.

import { edit, submit } from "./changes.js";
import { accept, isDeciding, note, redo, reject, undo } from "./decisions.js";
import { $ } from "./dom.js";
import { mapMenu } from "./enface.js";
import { LESION_TOOLS } from "./lesion_tools.js";
import { carry, removePoint, saveSketch, settleSketch } from "./line_tools.js";
import { goTo, nextDoubtful, stepBy } from "./navigation.js";
import { cancel, clickAtCursor, nudge } from "./pointer.js";
import { moveInQueue } from "./queue.js";
import { set, state } from "./state.js";
import { fit, panBy, zoomBy } from "./viewport.js";
import { moveInVisits } from "./visits.js";

const withoutScan = { withoutScan: true };
const held = { repeats: true };
const withLesions = { enabled: () => state.scan.lesions.length };
const PAN_PX = [
  [60, 0],
  [-60, 0],
  [0, 60],
  [0, -60],
];

const command = (keys, text, run, more) => ({ keys: keys.split(" ").filter(Boolean), text, run, ...more });
const toggle = (keys, text, field, more) =>
  command(keys, text, () => set({ [field]: !state[field] }), { pressed: () => state[field], ...more });
const step = (keys, text, action, enabled) => command(keys, text, () => submit({ action }), { enabled });
// A command with two keys runs with -1 for the first and 1 for the second.
const pair = (keys, text, run, more) => command(keys, text, (_, which) => run(which ? 1 : -1), { ...held, ...more });

/** A command that sets a field of the state, and whatever `others` gives. */
function choice(keys, text, field, value, { others, ...more } = {}) {
  const run = async () => {
    if (state.stroke || (state.sketch && state[field] !== value && !(await settleSketch()))) return;
    set({ tab: "bscans", [field]: value, ...others?.() });
  };
  return command(keys, text, run, { pressed: () => state[field] === value, ...more });
}

const lesionTool = (keys, text, tool) =>
  choice(keys, text, "tool", tool, { ...withLesions, others: () => ({ lesions: true }) });

function surfaceChoice({ name, key, words }) {
  const others = () => ({ lines: true, tool: LESION_TOOLS.includes(state.tool) ? "draw" : state.tool });
  const pressed = () => state.surface === name && !LESION_TOOLS.includes(state.tool);
  return [`surface ${name}`, choice(key, words, "surface", name, { others, pressed })];
}

function lesionChoice({ name, key, words }) {
  const others = () => ({ lesions: true, lesion: name });
  const pressed = () => state.lesion === name && state.tool === "brush";
  return [`lesion ${name}`, choice(key, words, "tool", "brush", { others, pressed })];
}

function nextLesion() {
  const { lesions } = state.scan;
  const place = lesions.findIndex(({ name }) => name === state.lesion) + (state.tool === "brush" ? 1 : 0);
  lesionChoice(lesions[place % lesions.length])[1].run();
}

function focus(keys, text, id) {
  const run = () => {
    $(id).focus();
    $(id).select?.();
  };
  return command(keys, text, run, withoutScan);
}

function slide(id, steps) {
  $(id).stepUp(steps);
  $(id).dispatchEvent(new Event("input"));
}

function resetView() {
  fit();
  slide("black", -255);
  slide("white", 255);
}

/** The words for the reader's step that `undo` or `redo` would act on. */
const target = (action) => state.scan?.history[state.scan[action].find(({ who }) => who === state.reader)?.step]?.words;

/** By heading, then by the name that a button's `data-command` gives. Surfaces and lesions are the open scan's. */
export const commands = () => ({
  Queue: {
    scans: pair("P N", "Previous, next scan", (way) => isDeciding() || moveInQueue(way), {
      ...withoutScan,
      repeats: false,
    }),
    search: focus("/", "Search", "search"),
    filter: focus("Q", "Filter by decision", "filter-review"),
    filterQc: focus("Shift+Q", "Filter by quality control", "filter-qc"),
    help: command("?", "These keys", () => $("help").showModal(), withoutScan),
  },
  Decide: {
    accept: command("A", "Accept, and go on", accept, { enabled: () => state.scan.row.review !== "accepted" }),
    reject: command("R", "Reject, and go on", reject, { enabled: () => state.scan.row.review !== "rejected" }),
    reopen: step("O", "Withdraw the decision", "reopen", () => state.scan.row.review),
    note: command("T", "Add a note", note),
    refresh: step("Shift+M", "Use the latest run's lines", "refresh", () => state.scan.newer_lines),
    undo: command("Z Ctrl+Z", "Undo your last step", undo, {
      ...withoutScan,
      enabled: () => state.justDecided || state.sketch || state.saving.length || target("undo"),
      detail: () => (state.justDecided ? "your decision on the scan before" : target("undo")),
    }),
    redo: command("Y Ctrl+Y Ctrl+Shift+Z", "Redo", redo, {
      enabled: () => state.saving.length || target("redo"),
      detail: () => target("redo"),
    }),
  },
  Move: {
    step: pair("↓ ↑", "Previous, next B-scan", stepBy),
    leap: pair("PageDown PageUp", "Five B-scans", (way) => stepBy(5 * way)),
    doubtful: command("U", "Next most doubtful B-scan", nextDoubtful),
    central: command("Home", "B-scan at the grid's centre", () => goTo(state.scan.central_bscan)),
    bscans: choice("B", "B-scans", "tab", "bscans", withoutScan),
    visits: choice("S", "The eye's visits", "tab", "visits", withoutScan),
    visit: pair("Shift+P Shift+N", "Previous, next visit", moveInVisits, { ...withoutScan, repeats: false }),
  },
  Edit: {
    look: choice("V", "Look and pan", "tool", "look"),
    draw: choice("D", "Draw the surface", "tool", "draw", { others: () => ({ lines: true }) }),
    unmeasurable: choice("X", "Mark it unmeasurable", "tool", "unmeasurable"),
    restore: choice("E", "Restore the model's line", "tool", "restore"),
    fovea: choice("F", "Place the fovea", "tool", "fovea"),
    autoFovea: command("Shift+F", "Back to the automatic centre", () => edit({ action: "center" }), {
      enabled: () => state.scan.row.center === "manual",
    }),
    carry: command("C", "Carry your edit to the next B-scans", carry, {
      enabled: () => state.scan.can_carry.includes(state.reader) || state.saving.length || state.sketch,
    }),
    reach: pair("[ ]", "Carry to fewer, more B-scans", (way) => slide("reach", way)),
    why: focus("W", "Say why", "why"),
  },
  Surface: Object.fromEntries((state.scan?.surfaces ?? []).map(surfaceChoice)),
  Lesions: {
    brush: lesionTool("Shift+D", "Brush a lesion", "brush"),
    erase: lesionTool("Shift+E", "Erase lesions", "erase"),
    remove: lesionTool("Shift+X", "Remove a lesion whole", "remove"),
    nextLesion: command("Shift+C", "Next kind of lesion", nextLesion, withLesions),
    brushSize: pair("{ }", "Smaller, larger brush", (way) => slide("brush-size", 2 * way), withLesions),
    ...Object.fromEntries((state.scan?.lesions ?? []).map(lesionChoice)),
  },
  "Edit without a mouse": {
    along: pair("← →", "Cursor along the B-scan", (way) => nudge(4 * way, 0)),
    fine: pair("Shift+← Shift+→", "By one A-scan", (way) => nudge(way, 0)),
    depth: pair("Shift+↑ Shift+↓", "Cursor up, down", (way) => nudge(0, way)),
    point: command("Space Shift+Space", "Click at the cursor", clickAtCursor),
    unset: command("Backspace", "Remove the last point", removePoint),
    finish: command("Enter", "Save the line", saveSketch),
    cancel: command("Escape", "Cancel", cancel),
  },
  View: {
    lines: toggle("L", "Surfaces", "lines"),
    lesions: toggle("Shift+L", "Lesions, and bars for other endpoints", "lesions"),
    confidence: toggle("K", "Confidence: dotted where doubtful", "confidence"),
    device: toggle("H", "The device's lines, in white", "device", { enabled: () => state.scan.has_device_lines }),
    model: toggle("M", "The model's own lines, dashed", "model"),
    grid: toggle("G", "ETDRS grid", "grid"),
    localizer: toggle("I", "The localizer in place of the map", "localizer", {
      enabled: () => state.scan.localizer && state.scan.shape[0] > 1,
    }),
    map: pair("Shift+J J", "Previous, next map", (way) => mapMenu.step(way)),
    zoom: command("- + =", "Zoom out, in", (_, which) => zoomBy(which ? 1.3 : 1 / 1.3), held),
    pan: command("Ctrl+← Ctrl+→ Ctrl+↑ Ctrl+↓", "Pan", (_, which) => panBy(...PAN_PX[which]), held),
    black: pair(", .", "Black level", (way) => slide("black", 5 * way)),
    white: pair("< >", "White level", (way) => slide("white", 5 * way)),
    fit: command("Shift+V", "Fit, at full contrast range", resetView),
  },
});
