// Two visits' thickness maps on one grid, and the change between them.

import { json } from "./api.js";
import { $, clearedCanvas, el, option } from "./dom.js";
import { colored, colorScale, DIVERGING, paintGrid, paintSides, rangeOf } from "./fundus.js";
import { number, signed } from "./numbers.js";
import { recall, remember, state } from "./state.js";

// On a narrower scale, measurement noise would look like change.
const LEAST_RANGE_UM = 20;
let turn = 0;

export function startDifference() {
  for (const id of ["change-layer", "earlier", "later"]) {
    $(id).addEventListener("input", () => {
      // Whichever way round two visits are chosen, change runs from the earlier to the later.
      const places = [$("earlier").selectedIndex, $("later").selectedIndex].sort((a, b) => a - b);
      [$("earlier").selectedIndex, $("later").selectedIndex] = places;
      remember("change-layer", $("change-layer").value);
      remember(`compared ${state.scanId}`, [$("earlier").value, $("later").value]);
      show();
    });
  }
}

/** Compares the first day's scan with the open one; or, if the open one is of the first day, it with the last. */
export function offerDifference({ visits, layers }) {
  $("change-layer").replaceChildren(...layers.map(({ name, words }) => option(name, words)));
  if (layers.some(({ name }) => name === recall("change-layer"))) $("change-layer").value = recall("change-layer");
  const usable = visits.filter(({ qc, pattern }) => qc !== "fail" && pattern !== "line");
  const twice = (date) => usable.filter((visit) => visit.date === date).length > 1;
  const open = usable.find(({ scan_id }) => scan_id === state.scanId);
  const usual = open?.date > usable[0]?.date ? [usable[0], open] : [open ?? usable[0], usable.at(-1)];
  const chosen = recall(`compared ${state.scanId}`)?.map((id) => usable.find(({ scan_id }) => scan_id === id));
  const pair = chosen?.every(Boolean) ? chosen : usual;
  ["earlier", "later"].forEach((id, place) => {
    $(id).replaceChildren(
      ...usable.map(({ scan_id, date, source }) => option(scan_id, twice(date) ? `${date} ${source}` : date)),
    );
    $(id).value = pair[place]?.scan_id;
  });
  show();
}

async function show() {
  const mine = ++turn;
  $("change").replaceChildren();
  $("change-note").textContent = $("later").length < 2 ? "A map of change needs two volumes that have not failed." : "";
  if ($("later").length < 2) return;
  const query = new URLSearchParams({ earlier: $("earlier").value, layer: $("change-layer").value });
  const view = await json(`scans/${$("later").value}/difference?${query}`).catch((error) => ({
    cautions: [error.message],
  }));
  if (mine !== turn) return;
  $("change-note").textContent = view.cautions.join(" ");
  if (!view.change) return;
  const shared = rangeOf([...view.earlier.map_um, ...view.later.map_um]);
  const reach = Math.max(LEAST_RANGE_UM, ...rangeOf(view.change.map_um).map((um) => Math.abs(um) || 0));
  const thickness = { range: shared, colors: state.session.thickness_colors, format: number };
  const figures = [
    figure(view, view.earlier, $("earlier").selectedOptions[0].text, thickness),
    figure(view, view.later, $("later").selectedOptions[0].text, thickness),
    figure(view, view.change, `Change, aligned on the ${view.match}`, {
      range: [-reach, reach],
      colors: DIVERGING,
      format: signed,
      dark: true,
    }),
  ];
  $("change").append(...figures.map(({ node }) => node));
  for (const { paint } of figures) paint();
}

function figure({ half_width_mm, sides }, { map_um, subfields_um }, caption, { range, colors, format, dark }) {
  const canvas = el("canvas", {
    "aria-label": `${caption}: ${format(subfields_um.central)} µm in the central subfield`,
  });
  const scale = el("div", { class: "scale" }, colorScale(format(range[0]), `${format(range[1])} µm`, colors));
  const paint = () => {
    const { context, width } = clearedCanvas(canvas);
    context.drawImage(colored(map_um, range, colors), 0, 0, width, width);
    paintGrid(
      context,
      [width / 2, width / 2],
      width / 2 / half_width_mm,
      sides,
      (name) => format(subfields_um[name]),
      dark,
    );
    paintSides(context, width, sides);
  };
  return {
    node: el("figure", {}, el("figcaption", { class: "cut" }, caption), el("div", { class: "square" }, canvas), scale),
    paint,
  };
}
