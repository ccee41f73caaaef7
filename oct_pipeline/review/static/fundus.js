// Painting a map of the fundus with the ETDRS grid. Superior is up, as on the localizer.

import { channels, el, label } from "./dom.js";
import { state } from "./state.js";

export const GREYS = ["#000000", "#ffffff"];
// Blue and red stay apart for colour-blind eyes.
export const DIVERGING = ["#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b"];
export const DOUBT = ["#d6301f", "#f2bd4f", "#2b3442"];
const MISSING = [22, 25, 31, 255];

/** The values that the ends of a colour scale stand for, which a few stray ones do not move. */
export function rangeOf(values) {
  const known = Float32Array.from(values.filter((value, i) => i % 5 === 0 && Number.isFinite(value))).sort();
  const [low, high] = [0.002, 0.998].map((share) => known[Math.floor(share * known.length)]);
  // A small lesion lies wholly above the percentile.
  return [low, high > low ? high : known.at(-1)];
}

/** A map as a canvas of its own size. It is square unless its width is given. */
export function colored(values, [low, high], colors, width = Math.sqrt(values.length)) {
  const stops = colors.map(channels);
  const height = values.length / width;
  const image = new ImageData(width, height);
  values.forEach((value, i) => {
    if (!Number.isFinite(value)) return image.data.set(MISSING, 4 * i);
    const place = Math.max(0, Math.min(0.9999, (value - low) / (high - low || 1))) * (stops.length - 1);
    const [below, above] = [stops[Math.floor(place)], stops[Math.floor(place) + 1]];
    for (let part = 0; part < 3; part++)
      image.data[4 * i + part] = below[part] + (place % 1) * (above[part] - below[part]);
    image.data[4 * i + 3] = 255;
  });
  const canvas = el("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export const colorScale = (low, high, colors) => [
  low,
  el("i", { style: { background: `linear-gradient(to right, ${colors})` } }),
  high,
];

/** The grid around (x, y), at `scale` pixels a millimetre, with `text(subfield)` in each subfield. */
export function paintGrid(context, [x, y], scale, sides, text, dark = false) {
  const radii = state.session.radii_mm.map((radius) => radius * scale);
  Object.assign(context, { strokeStyle: dark ? "#0008" : "#ffffffb0", lineWidth: 1 }).beginPath();
  for (const radius of radii) {
    context.moveTo(x + radius, y);
    context.arc(x, y, radius, 0, 2 * Math.PI);
  }
  for (const [a, b] of [
    [1, 1],
    [1, -1],
    [-1, 1],
    [-1, -1],
  ]) {
    context.moveTo(x + a * radii[0] * Math.SQRT1_2, y + b * radii[0] * Math.SQRT1_2);
    context.lineTo(x + a * radii[2] * Math.SQRT1_2, y + b * radii[2] * Math.SQRT1_2);
  }
  context.stroke();
  label(context, text("central"), x, y, { dark });
  for (const [side, [a, b]] of Object.entries(sides)) {
    for (const [ring, radius] of [
      ["inner", (radii[0] + radii[1]) / 2],
      ["outer", (radii[1] + radii[2]) / 2],
    ]) {
      label(context, text(`${ring}_${side}`), x + a * radius, y + b * radius, { dark });
    }
  }
}

export function paintSides(context, size, sides) {
  for (const [side, way] of Object.entries(sides)) {
    label(context, side[0].toUpperCase(), ...way.map((part) => size / 2 + part * (size / 2 - 8)), { size: 11 });
  }
}
