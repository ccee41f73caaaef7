// Accepting, rejecting and noting; undoing and redoing.

import { submit } from "./changes.js";
import { removePoint, settleSketch } from "./line_tools.js";
import { ask, tell } from "./messages.js";
import { goTo, openScan } from "./navigation.js";
import { moveInQueue } from "./queue.js";
import { state, watch } from "./state.js";

// An acceptance this soon after the scan appeared was meant for what was there before.
const SHORTEST_LOOK_MS = 1000;
let shownAt = -Infinity;
let deciding = null;

/** What is on screen has changed by itself. */
export const needsLook = () => (shownAt = performance.now());

/** Whether a decision is being saved. The next scan then opens by itself, so a step in the queue would skip one. */
export const isDeciding = () => Boolean(deciding);

export function startDecisions() {
  watch(["opened"], () => (state.justDecided ? needsLook() : (shownAt = -Infinity)));
}

/** The reader's text; null if there is none, or if another scan has opened meanwhile. */
async function reason(question, verb, kind) {
  const { scanId } = state;
  const text = await ask(question, verb, { maxLength: state.session.limits.reason, kind });
  return scanId === state.scanId ? text : null;
}

export async function accept(event) {
  if (deciding) return;
  if (event.detail > 1 || performance.now() - shownAt < SHORTEST_LOOK_MS) {
    return tell("Not accepted: this scan has only just appeared. Look at it, then accept.");
  }
  if (state.sketch) {
    if (!(await settleSketch())) return;
    if (state.saving.length) return tell("Not accepted yet: look at what the line has changed, then accept.");
  }
  const failed = state.scan.row.qc === "fail";
  const why = failed ? await reason("This scan has failed. Why are its measurements sound?", "Accept") : "";
  if (why !== null) decide({ action: "accept", why }, "Accepted");
}

export async function reject() {
  if (deciding || (state.sketch && !(await settleSketch()))) return;
  const why = await reason("Why is this scan rejected?", "Reject", "bad");
  if (why !== null) decide({ action: "reject", why }, "Rejected");
}

export async function note() {
  const why = await reason("A note on this scan", "Save");
  if (why !== null && (await submit({ action: "note", why })))
    tell("The note is saved. It is under History, at the left.");
}

function decide(change, done) {
  deciding = submit(change).then((scan) => {
    deciding = null;
    if (scan?.row.scan_id !== state.scanId) return;
    // The reader has begun a note on this scan meanwhile, so it stays.
    if (document.querySelector("dialog[open]")) return tell(`${done} ${scan.row.source}.`);
    const moved = moveInQueue(1, { undecided: true, justDecided: state.scanId });
    tell(`${done} ${scan.row.source}. ${moved ? "Z takes that back." : "No undecided scan is left in this list."}`);
  });
}

/** Takes back the reader's last act: a clicked point, the decision that led here, or a step on this scan. */
export async function undo() {
  if (state.sketch) return removePoint();
  if (deciding) await deciding;
  if (state.justDecided) await openScan(state.justDecided, { returning: true });
  if (state.scan) await showStep(submit({ action: "undo" }));
}

export const redo = () => showStep(submit({ action: "redo" }));

async function showStep(answer) {
  const scan = await answer;
  if (scan?.row.scan_id !== state.scan?.row.scan_id || !scan) return;
  const { words, bscans } = scan.history.at(-1);
  tell(`${words}.`);
  if (bscans.length && !bscans.includes(state.frame.bscan)) goTo(bscans[0]);
}
