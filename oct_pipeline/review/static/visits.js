// The open scan's eye over its visits.

import { json } from "./api.js";
import { offerDifference, startDifference } from "./difference.js";
import { $, el, path, tag } from "./dom.js";
import { Menu } from "./menu.js";
import { complain } from "./messages.js";
import { openScan } from "./navigation.js";
import { capitalized, number, signed } from "./numbers.js";
import { state, watch } from "./state.js";
import { trendChart } from "./trend.js";

let course = { visits: [] };
let featureMenu;

export function startVisits() {
  startDifference();
  featureMenu = new Menu("trend-feature", showTrend);
  watch(["row", "scan", "tab"], load);
  addEventListener("resize", () => state.tab === "visits" && !$("trend-part").hidden && showTrend());
}

/** Needs only the table and the stored results, so it works without the exports too. */
async function load() {
  const { row, scan, tab } = state;
  if (!row) return;
  $("visit-count").textContent = row.visits > 1 ? `(${row.visits})` : "";
  $("trend-part").hidden = true;
  $("no-visits").textContent = row.visits > 1 ? "" : whyNone(row);
  if (tab !== "visits" || row.visits < 2) return;
  $("no-visits").textContent = "Laying the visits on each other…";
  const answer = await json(`scans/${row.scan_id}/visits`).catch(complain);
  if (row !== state.row || scan !== state.scan) return;
  $("no-visits").textContent = "";
  if (!answer) return;
  course = answer;
  featureMenu.fill(course.features);
  $("trend-part").hidden = false;
  showTrend();
  offerDifference(course);
}

function whyNone({ patient, eye, date }) {
  if (patient && date && eye !== "unknown") return "This folder has no visit of this eye on another day.";
  return "Visits are joined by patient id, eye and date, and this scan lacks one. A manifest given to `run` supplies them.";
}

function showTrend() {
  const { name, digits = 0, unit: units = "" } = featureMenu.chosen ?? {};
  const measured = course.visits.filter((visit) => Number.isFinite(visit[name]));
  const points = measured.map((visit) => ({
    date: visit.date,
    value: visit[name],
    note: `${visit.date}: ${number(visit[name], digits)} ${units}`,
    kind: `${visit.qc === "pass" ? "" : "doubted"} ${visit.scan_id === state.scanId ? "current" : ""}`,
    open: () => openScan(visit.scan_id),
  }));
  $("trend").replaceChildren(points.length ? trendChart(points, { width: $("trend").clientWidth, unit: units }) : "");
  const [first, last] = [points[0], points.at(-1)];
  const days = points.length && (Date.parse(last.date) - Date.parse(first.date)) / 864e5;
  $("trend-note").textContent = days ? `${signed(last.value - first.value, digits)} ${units} in ${days} days` : "";
  $("visit-list").replaceChildren(
    el(
      "tr",
      {},
      ["Visit", "Source", "Match", "Status", units].map((text) => el("th", {}, text)),
    ),
    ...course.visits.map((visit) =>
      el(
        "tr",
        {
          "data-scan": visit.scan_id,
          "aria-current": visit.scan_id === state.scanId,
          onclick: () => openScan(visit.scan_id),
        },
        el("td", {}, visit.date),
        path(visit.source, "td"),
        el("td", { title: capitalized(visit.note) }, visit.match),
        el("td", {}, tag(visit.review || visit.qc), visit.corrected && tag("corrected")),
        el("td", {}, number(visit[name], digits)),
      ),
    ),
  );
}

/** Opens the eye's next or previous scan. */
export async function moveInVisits(way) {
  const scanIds = await json(`scans/${state.scanId}/same-eye`).catch(() => []);
  const scanId = scanIds[scanIds.indexOf(state.scanId) + way];
  if (scanId) openScan(scanId);
}
