// Keeping up with the server: what it could not write, and what other readers have done.

import { json } from "./api.js";
import { show, tellOfOthers } from "./changes.js";
import { needsLook } from "./decisions.js";
import { $ } from "./dom.js";
import { noteRow, queueRow } from "./queue.js";
import { state } from "./state.js";

const CHECK_MS = 4000;
let changesKnown = 0;

export function startStatus() {
  setInterval(() => checkStatus().then(catchUp), CHECK_MS);
  addEventListener("focus", () => checkStatus().then(catchUp));
}

export async function checkStatus() {
  const status = await json(`status?since=${changesKnown}`).catch((error) => ({ problems: [error.message] }));
  Object.assign($("problems"), { textContent: status.problems.join("\n"), hidden: !status.problems.length });
  changesKnown = status.changes ?? changesKnown;
  status.rows?.forEach(noteRow);
}

/** Shows what others have done to the open scan, but never under the reader's hand. */
async function catchUp() {
  const { scan } = state;
  const idle = () => !(state.sketch || state.stroke || state.saving.length || document.querySelector("dialog[open]"));
  if (!scan || !idle() || queueRow(state.scanId).review_revision === scan.revision) return;
  const latest = await json(`scans/${state.scanId}`).catch(() => scan);
  if (scan !== state.scan || !idle() || latest.revision === scan.revision) return;
  await show(latest);
  needsLook();
  tellOfOthers(latest.history.slice(scan.history.length), state.reader);
}
