// Binding the commands to buttons and keys.

import { commands } from "./commands.js";
import { $, el } from "./dom.js";
import { anatomyRow, set, state, watch } from "./state.js";

const KEY_NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", " ": "Space" };
const surfaceName = () => state.surface.toUpperCase();
const forVolumes = (text) => (state.scan.shape[0] > 1 ? text : "");
const HINTS = {
  look: () => `${forVolumes("Wheel: B-scans. ")}Ctrl+wheel: zoom. Drag: pan. The lanes above brighten with doubt.`,
  draw() {
    const { words, passes } = anatomyRow(state.surface);
    return `${words}${passes && `, passing ${passes}`}. Drag along it, or click points and press Enter.`;
  },
  unmeasurable: () => `Drag across where ${surfaceName()} cannot be seen. With Shift: all surfaces.`,
  restore: () => `Drag across edits of ${surfaceName()} to remove them. With Shift: all surfaces.`,
  fovea: () => "Click the fovea, on the B-scan, the map or the localizer.",
  brush: () => `${anatomyRow(state.lesion)?.words}: brush over it.`,
  erase: () => "Brush over what is no lesion.",
  remove: () => `Click a lesion to remove it.${forVolumes(" With Shift: from all B-scans.")}`,
};
const HIDDEN_IF_DISABLED = ["reopen", "autoFovea", "localizer"];
const SWITCHES = ["lines", "lesions", "confidence", "device", "model", "grid", "localizer"];
let byName = {};
let anatomyShown = null;

const usable = ({ withoutScan, enabled }) => Boolean((withoutScan || state.scan) && (!enabled || enabled()));

export function startControls() {
  watch(["scan"], () => state.scan && build());
  watch(
    ["scan", "saving", "sketch", "reader", "justDecided", "tab", "tool", "surface", "lesion", ...SWITCHES],
    refresh,
  );
  build();
  refresh();
  addEventListener("click", (event) => {
    const button = event.target.closest("[data-command]");
    // A clicked button gives up the focus, or Space and Enter would press it again.
    if (event.detail) event.target.closest("button")?.blur();
    if (button) byName[button.dataset.command].run(event, 0);
  });
  addEventListener("keydown", press);
  // So does a list or a slider that was used with the pointer, or it would keep the arrow keys.
  let pointed = false;
  addEventListener("pointerdown", () => (pointed = true), true);
  addEventListener("keydown", () => (pointed = false), true);
  addEventListener("change", ({ target }) => pointed && target.blur());
  $("brush-size").addEventListener("input", ({ target }) => set({ brushPx: target.valueAsNumber }));
  $("help").addEventListener("click", () => $("help").close());
}

/** Makes the commands, and a button for each surface and lesion class of the open scan. */
function build() {
  const { surfaces = [], lesions = [] } = state.scan ?? {};
  const anatomy = JSON.stringify([surfaces, lesions]);
  if (anatomy === anatomyShown) return;
  anatomyShown = anatomy;
  const groups = commands();
  byName = Object.assign({}, ...Object.values(groups));
  const chip = (kind, { name, color }) =>
    el("button", { "data-command": `${kind} ${name}` }, el("i", { style: { background: color } }), name.toUpperCase());
  $("surfaces").replaceChildren(...surfaces.toSorted((a, b) => a.depth - b.depth).map((row) => chip("surface", row)));
  $("lesions").replaceChildren(...lesions.map((row) => chip("lesion", row)));
  $("lesion-tools").hidden = !lesions.length;
  for (const button of document.querySelectorAll("[data-command]:not(.link, :has(kbd))")) {
    const [key] = byName[button.dataset.command].keys;
    if (key) button.append(el("kbd", {}, key.replace("Shift+", "⇧")));
  }
  $("help").replaceChildren(el("div", {}, Object.entries(groups).map(keyTable)));
}

function refresh() {
  for (const button of document.querySelectorAll("[data-command]")) {
    const command = byName[button.dataset.command];
    const [key, detail] = [command.keys[0], command.detail?.()];
    button.disabled = !usable(command);
    button.title = `${command.text}${key ? ` (${key})` : ""}${detail ? `: ${detail}` : ""}`;
    if (command.pressed) button.ariaPressed = command.pressed();
    if (HIDDEN_IF_DISABLED.includes(button.dataset.command)) button.hidden = button.disabled;
  }
  $("carrying").hidden = state.scan?.row.pattern !== "volume";
  $("viewer").hidden = state.tab !== "bscans";
  $("visits").hidden = state.tab !== "visits";
  $("bscan").dataset.tool = state.tool;
  $("hint").textContent = state.scan ? HINTS[state.tool]() : "";
  document.body.dataset.saving = state.saving.length > 0;
}

function keyName({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const name = KEY_NAMES[key] ?? (key.length > 1 ? key : key.toUpperCase());
  // Whatever Shift or AltGr a layout needs for a digit or a sign is in the key already.
  if (!(key in KEY_NAMES || /^[a-z]/i.test(key))) return (ctrlKey || metaKey) && !altKey ? "" : name;
  return `${altKey ? "Alt+" : ""}${ctrlKey || metaKey ? "Ctrl+" : ""}${shiftKey ? "Shift+" : ""}${name}`;
}

function press(event) {
  const { target, key } = event;
  if (!key || target.closest("dialog") || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select")) {
    if (["Escape", "Enter"].includes(key)) target.blur();
    return;
  }
  if (target.matches("button") && [" ", "Enter"].includes(key)) return;
  const name = keyName(event);
  const command = Object.values(byName).find(({ keys }) => keys.includes(name));
  if (!command) return;
  event.preventDefault();
  // A key that is held down must not accept scan after scan unseen.
  if (usable(command) && (command.repeats || !event.repeat)) command.run(event, command.keys.indexOf(name));
}

function keyTable([heading, group]) {
  const keys = (list) => (list.length > 3 ? "Ctrl+arrows" : list.slice(0, 2).join("\u2003"));
  const rows = Object.values(group)
    .filter((command) => command.keys.length)
    .map((command) => el("tr", {}, el("th", {}, command.text), el("td", {}, keys(command.keys))));
  return el("table", {}, el("caption", {}, heading), rows);
}
