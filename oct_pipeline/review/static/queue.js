// The list of scans, worst first, with its filters and the progress.

import { json } from "./api.js";
import { $, el, option, path, tag } from "./dom.js";
import { openScan } from "./navigation.js";
import { recall, remember, state, watch } from "./state.js";

const PAGE = 100;
const FILTERS = ["search", "filter-review", "filter-qc"];
const VERDICTS = { fail: "Failed", review: "Flagged for review", pass: "Passed" };
const byId = new Map();
// A scan stays listed until the filters change, so that the one just decided is a key press away.
let listed = [];
let drawn = new Map();

export const queueRow = (scanId) => byId.get(scanId);

export async function startQueue() {
  for (const row of await json("queue")) byId.set(row.scan_id, row);
  const reasons = new Map([...byId.values()].flatMap((row) => row.reasons.map(({ code, words }) => [code, words])));
  $("filter-qc").append(...[...Object.entries(VERDICTS), ...[...reasons].sort()].map((entry) => option(...entry)));
  for (const id of FILTERS) {
    $(id).value = recall(id) ?? "";
    $(id).addEventListener("input", filter);
  }
  $("search").addEventListener("keydown", ({ key }) => key === "Enter" && listed.length && openScan(listed[0].scan_id));
  $("queue").addEventListener("scroll", ({ target }) => {
    if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) drawUpTo(drawn.size + PAGE);
  });
  const inAddress = () => byId.get(location.hash.slice(1));
  addEventListener("hashchange", () => inAddress() && openScan(inAddress().scan_id, { returning: true }));
  watch(["scanId"], markCurrent);
  watch(["opened"], () => setTimeout(readNextAhead, 700, state.scanId));
  filter();
  const first = inAddress() ?? listed.find((row) => !row.review) ?? byId.values().next().value;
  openScan(first.scan_id, { returning: true });
}

/** Takes a scan's newer line. */
export function noteRow(row) {
  const kept = Object.assign(byId.get(row.scan_id), row);
  if (drawn.has(row.scan_id)) fill(drawn.get(row.scan_id), kept);
  showProgress();
}

/** Opens the next or the previous scan of the list, and says whether there was one. */
export function moveInQueue(way, { undecided = false, justDecided = null } = {}) {
  const row = undecided ? nextUndecided() : neighbour(way);
  if (row) openScan(row.scan_id, { justDecided });
  return Boolean(row);
}

const placeInList = () => listed.findIndex((row) => row.scan_id === state.scanId);

const neighbour = (way) => listed[placeInList() + way];

/** After the end of the list comes its start. */
function nextUndecided() {
  const place = placeInList();
  return [...listed.slice(place + 1), ...listed.slice(0, Math.max(place, 0))].find((row) => !row.review);
}

/** Has the server read the next export while the reader looks at this one. */
function readNextAhead(scanId) {
  const next = scanId === state.scanId && nextUndecided();
  if (next) json(`scans/${next.scan_id}`).catch(() => {});
}

function filter() {
  for (const id of FILTERS) remember(id, $(id).value);
  const [review, qc] = [$("filter-review").value, $("filter-qc").value];
  const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (row) => [row.source, row.patient, row.eye, row.date, row.scan_id].join(" ").toLowerCase();
  listed = [...byId.values()].filter(
    (row) =>
      (!review || review === (row.review || "open") || (review === "corrected" && row.corrected)) &&
      (!qc || qc === row.qc || row.reasons.some(({ code }) => code === qc)) &&
      terms.every((term) => text(row).includes(term)),
  );
  drawn = new Map();
  $("queue").replaceChildren();
  drawUpTo(PAGE);
  showProgress();
}

function drawUpTo(count) {
  for (const row of listed.slice(drawn.size, count)) {
    const item = el("li", { "data-scan": row.scan_id, onclick: () => openScan(row.scan_id) });
    drawn.set(row.scan_id, fill(item, row));
    $("queue").append(item);
  }
}

function fill(item, row) {
  const about = [row.patient, row.eye, row.date, row.bscans === 1 && "line"].filter(Boolean).join(" · ");
  const reasons = row.review ? "" : row.reasons.map(({ words }) => words).join(", ");
  item.ariaCurrent = row.scan_id === state.scanId;
  item.replaceChildren(
    el("div", { class: "group" }, path(row.source), tag(row.review || row.qc)),
    el("div", { class: "group" }, el("span", { class: "quiet cut" }, about), row.corrected && tag("corrected")),
    el("div", { class: "caution cut", title: reasons }, reasons),
  );
  return item;
}

function markCurrent() {
  drawUpTo(placeInList() + 10);
  $("queue").querySelector("[aria-current=true]")?.setAttribute("aria-current", false);
  drawn.get(state.scanId)?.setAttribute("aria-current", true);
  drawn.get(state.scanId)?.scrollIntoView({ block: "nearest" });
}

function showProgress() {
  const rows = [...byId.values()];
  let decided = 0;
  for (const part of $("progress").children) {
    const count = rows.filter((row) => row.review === part.className).length;
    part.style.width = `${(100 * count) / rows.length}%`;
    decided += count;
  }
  const flagged = rows.filter((row) => !row.review && row.qc !== "pass").length;
  const shown = listed.length < rows.length ? ` · ${listed.length} listed` : "";
  $("tally").textContent = `${decided} of ${rows.length} decided · ${flagged} flagged left${shown}`;
}
