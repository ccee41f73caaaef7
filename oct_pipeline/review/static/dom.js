// Building the page. Text only ever becomes text nodes, so nothing from an export or a note can act as markup.

export const $ = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false && child !== ""));
  return node;
}

export const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const option = (value, text) => el("option", { value }, text);

/** A path that loses its start, not its end, when there is no room. */
export const path = (text, tag = "span") => el(tag, { class: "cut path", title: text }, el("bdi", {}, text));

/** A verdict or a decision, with any readers behind it. */
export const tag = (word, who) => word && el("span", { class: `tag ${word}` }, who ? `${word} by ${who}` : word);

/** The red, green and blue of a colour such as #ff8000. */
export const channels = (color) => [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));

/** A cleared canvas's context, in CSS pixels at the screen's own resolution. */
export function clearedCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height };
}

/** Text that reads on any picture. */
export function label(context, text, x, y, { align = "center", size = 12, dark = false, color = "#fff" } = {}) {
  context.save();
  Object.assign(context, { font: `600 ${size}px system-ui, sans-serif`, textAlign: align, textBaseline: "middle" });
  Object.assign(context, {
    lineWidth: 3,
    lineJoin: "round",
    strokeStyle: dark ? "#fffc" : "#000b",
    fillStyle: dark ? "#000" : color,
  });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
  context.restore();
}
