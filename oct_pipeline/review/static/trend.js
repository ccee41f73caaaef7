// A feature against time.

import { svg } from "./dom.js";
import { number } from "./numbers.js";

const HEIGHT = 190;
const MARGIN = { left: 52, right: 44, top: 22, bottom: 26 };
const LABEL_PX = 76;

/** Round values that take in the data. A span of at least 5 % keeps noise from looking like change. */
function ticks(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(high - low, 0.05 * Math.abs(high)) || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= span / 4);
  const [first, last] = [Math.floor((low + high - span) / 2 / step), Math.ceil((low + high + span) / 2 / step)];
  const levels = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  return { levels, digits: Math.max(0, -Math.floor(Math.log10(step))) };
}

/** `points` are { date, value, note, kind, open }, oldest first. */
export function trendChart(points, { width, unit }) {
  const days = points.map(({ date }) => Date.parse(date));
  const { levels, digits } = ticks(points.map(({ value }) => value));
  const share = (day) => (days.at(-1) > days[0] ? (day - days[0]) / (days.at(-1) - days[0]) : 0.5);
  const x = (i) => MARGIN.left + 16 + share(days[i]) * (width - MARGIN.left - MARGIN.right - 16);
  const y = (value) =>
    MARGIN.top + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  let free = -Infinity;
  const dated = [...points.keys()].filter((i) => x(i) >= free && (free = x(i) + LABEL_PX));
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Trend" },
    svg("text", { x: MARGIN.left - 8, y: 12, "text-anchor": "end" }, unit),
    levels.flatMap((level) => [
      svg("line", { class: "rule", x1: MARGIN.left, x2: width - 12, y1: y(level), y2: y(level) }),
      svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, number(level, digits)),
    ]),
    dated.map((i) => svg("text", { x: x(i), y: HEIGHT - 8, "text-anchor": "middle" }, points[i].date)),
    svg("polyline", { points: points.map(({ value }, i) => `${x(i)},${y(value)}`).join(" ") }),
    points.map(({ value, note, kind, open }, i) =>
      svg("circle", { cx: x(i), cy: y(value), r: 6, class: kind, onclick: open }, svg("title", {}, note)),
    ),
  );
}
