// Numbers as the reader sees them. All names of things come from the server, in words.

export const number = (value, digits = 0) =>
  Number.isFinite(value)
    ? value
        .toFixed(digits)
        .replace(/^-(?=[0.]+$)/, "")
        .replace("-", "−")
    : "–";

export const signed = (value, digits = 0) => (Number(value?.toFixed(digits)) > 0 ? "+" : "") + number(value, digits);

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export const capitalized = (text) => text.replace(/^./, (letter) => letter.toUpperCase());
