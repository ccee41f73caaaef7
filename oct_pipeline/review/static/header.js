// The open scan in words: whose it is, what quality control found, and who has reviewed it.

import { $, el, path, tag } from "./dom.js";
import { capitalized, number } from "./numbers.js";
import { state, watch } from "./state.js";

export const startHeader = () => watch(["scan", "row"], show);

function show() {
  const { scan, session } = state;
  const row = scan?.queue_row ?? state.row;
  const about = [
    row.patient ? `Patient ${row.patient}` : "No patient id",
    row.date ?? "no date",
    scan && `pixels of ${number(scan.row.axial_um, 2)} × ${number(scan.row.lateral_um, 1)} µm`,
    scan?.row.device_quality_db && `${number(scan.row.device_quality_db)} dB`,
    scan?.row.segmenter,
  ]
    .filter(Boolean)
    .join(" · ");
  document.title = `${row.source} · OCT review`;
  const eye = el("span", { class: "eye" }, capitalized(session.eyes[row.eye]));
  $("identity").replaceChildren(
    el("div", { class: "group" }, eye, path(row.source, "h1")),
    el("p", { class: "quiet cut", title: about }, about),
  );
  const reasons = row.reasons.map(({ text }) => text).join("; ");
  const warns = reasons && row.review !== "accepted";
  $("reasons").replaceChildren(
    el(
      "p",
      {},
      tag(row.review || row.qc, row.review && row.reviewer),
      row.corrected && tag("corrected", row.corrected_by),
      el("span", { class: warns ? "caution" : "quiet" }, reasons || "Quality control found nothing."),
    ),
  );
  $("newer").hidden = !scan?.newer_lines;
  $("cautions").textContent = scan?.cautions.join(" ") ?? "";
  $("cautions").hidden = !$("cautions").textContent;
}
