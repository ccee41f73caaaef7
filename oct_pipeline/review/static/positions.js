// Between a B-scan's columns and millimetres on the fundus.

/** The position of an A-scan. */
export function positionOf(scan, bscan, column) {
  const share = (column + 0.5) / scan.shape[2];
  return scan.starts_mm[bscan].map((start, axis) => start + share * (scan.ends_mm[bscan][axis] - start));
}

/** The column of a B-scan that is nearest to a point, and how far that is from it. */
export function project(scan, bscan, [x, y]) {
  const [[x0, y0], [x1, y1]] = [scan.starts_mm[bscan], scan.ends_mm[bscan]];
  const share = ((x - x0) * (x1 - x0) + (y - y0) * (y1 - y0)) / ((x1 - x0) ** 2 + (y1 - y0) ** 2);
  const column = Math.max(0, Math.min(scan.shape[2] - 1, share * scan.shape[2] - 0.5));
  const [nearX, nearY] = positionOf(scan, bscan, column);
  return { bscan, column, distance: Math.hypot(x - nearX, y - nearY) };
}

export const nearest = (scan, point) =>
  scan.starts_mm.map((_, bscan) => project(scan, bscan, point)).reduce((a, b) => (b.distance < a.distance ? b : a));

/** The sides of the eye that a B-scan starts and ends on; empty where that is not known. */
export function endSides(scan, bscan) {
  const [x, y] = scan.ends_mm[bscan].map((end, axis) => end - scan.starts_mm[bscan][axis]);
  const towards = (way) =>
    Object.entries(scan.sides).find(([, [a, b]]) => (way * (a * x + b * y)) / Math.hypot(x, y) > 0.707)?.[0] ?? "";
  return [towards(-1), towards(1)];
}
