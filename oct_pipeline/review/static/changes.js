// Sending the reader's changes, one at a time and in order. One that is refused stays on screen.

import { json } from "./api.js";
import { $, el } from "./dom.js";
import { complain, tell } from "./messages.js";
import { goTo, update } from "./navigation.js";
import { noteRow } from "./queue.js";
import { readerName } from "./reader.js";
import { set, state, watch } from "./state.js";
import { checkStatus } from "./status.js";

const CONFLICT = 409;
const MAKES_NO_SENSE = 422;
let lastSent = Promise.resolve(null);

export function startChanges() {
  // One scan's reason must not enter the next one's record.
  watch(["scanId"], () => ($("why").value = ""));
  watch(["refused", "scan"], showRefused);
  addEventListener("beforeunload", (event) => {
    if (state.saving.length || state.sketch || state.refused.length) event.preventDefault();
  });
}

/** Resolves to the scan's new view, or to null if the change was refused. */
export function submit(change) {
  const onScreen = state.scan;
  const waits = state.saving.at(-1)?.scanId === onScreen.row.scan_id;
  const sent = { change, scanId: onScreen.row.scan_id, who: state.reader };
  set({ saving: [...state.saving, sent], justDecided: null });
  lastSent = lastSent.then((seenBefore) => send(sent, (waits && seenBefore) || onScreen));
  return lastSent.then(() => sent.answer ?? null);
}

/** A change with the reason that is in the box. */
export const edit = (change) => submit({ why: $("why").value, ...change });

/** Resolves to the latest view that holds no step which the reader has not seen. A waiting change builds on that. */
async function send(sent, seen) {
  const { change, scanId } = sent;
  try {
    const who = sent.who || (await readerName());
    if (!who) throw new Error("Not saved: enter your name under “Reader”, at the bottom left.");
    sent.answer = await json(`scans/${scanId}/changes`, { ...change, who, revision: seen.revision });
    await show(sent.answer);
    tellOfOthers(sent.answer.history.slice(seen.history.length, -1), who);
  } catch (error) {
    complain(error);
    const holdsWork =
      change.stretches || change.patches || change.center_mm || (change.why && change.action !== "accept");
    if (holdsWork && !sent.answer && error.status !== MAKES_NO_SENSE) {
      set({ refused: [...state.refused, { change, scanId, message: error.message }] });
    }
    if (error.status === CONFLICT) await json(`scans/${scanId}`).then(show).catch(complain);
  }
  set({ saving: state.saving.filter((other) => other !== sent) });
  checkStatus();
  return sent.answer?.history.length === seen.history.length + 1 ? sent.answer : seen;
}

export function show(scan) {
  noteRow(scan.queue_row);
  return update(scan);
}

export function tellOfOthers(steps, reader) {
  const last = steps.findLast(({ who }) => who !== reader);
  if (last) tell(`${last.who} has changed this scan too: ${last.words}.`);
}

/** The changes to the B-scan on screen that are being saved, or were refused. */
export function unsavedHere(part) {
  const here = (list, refused) =>
    list
      .filter(({ scanId }) => scanId === state.scanId)
      .flatMap(({ change }) => (change[part] ?? []).map((piece) => ({ ...piece, action: change.action, refused })))
      .filter(({ bscan }) => bscan === state.frame.bscan);
  return [...here(state.saving, false), ...here(state.refused, true)];
}

function showRefused() {
  const here = state.refused.filter(({ scanId }) => scanId === state.scan?.row.scan_id);
  $("refused").replaceChildren(...here.map(refusedLine));
}

function refusedLine(entry) {
  const { change, message } = entry;
  const bscan = (change.stretches ?? change.patches)?.[0].bscan;
  const discard = () => set({ refused: state.refused.filter((other) => other !== entry) });
  const save = () => {
    discard();
    submit(change);
  };
  const what =
    bscan === undefined
      ? change.why && `Your text: “${change.why}”`
      : el("button", { class: "link", onclick: () => goTo(bscan) }, `Yours is in red on B-scan ${bscan + 1}.`);
  return el(
    "div",
    { class: "group banner" },
    el("p", { class: "grow" }, `${message} `, what),
    el("button", { onclick: save }, "Save mine"),
    el("button", { onclick: discard }, "Discard mine"),
  );
}
