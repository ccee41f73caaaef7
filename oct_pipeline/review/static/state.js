// What the page shows. Parts of the page watch the fields that they draw from.

/** A value that this tab has stored, which outlasts a reload. */
export const recall = (key) => JSON.parse(sessionStorage.getItem(key));

export const remember = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

export const state = {
  session: null, // words and limits, from the server
  reader: "", // the name that this tab's changes are recorded under
  scanId: null, // the scan that is open or opening
  row: null, // its line of the queue, which is known even if its images cannot be found
  scan: null, // its view, once it is open
  opened: null, // the same, as it was on opening
  justDecided: null, // the id of the scan whose acceptance or rejection led here
  frame: null, // the B-scan on screen: { bscan, grey, lesions }, and by surface { rows, confidence, edited, model, device }
  view: null, // { zoom, column, row } of its middle
  cursor: null, // { column, row } on it
  sketch: null, // a line that is being made: { points, clicked }
  stroke: null, // the pixels under the brush while it is down
  saving: [], // changes on their way to the server
  refused: recall("refused") ?? [], // changes that were not saved, until the reader saves or discards them
  tab: recall("tab") ?? "bscans",
  tool: "look",
  surface: "bm",
  lesion: null,
  brushPx: 14,
  lines: true,
  lesions: true,
  confidence: true,
  device: false,
  model: false,
  grid: true,
  localizer: recall("localizer") ?? false,
};

const watchers = [];

export function watch(fields, react) {
  watchers.push({ fields, react });
}

export function set(changes) {
  const changed = Object.keys(changes).filter((field) => state[field] !== changes[field]);
  Object.assign(state, changes);
  for (const { fields, react } of watchers) if (fields.some((field) => changed.includes(field))) react();
}

for (const field of ["refused", "tab", "localizer"]) watch([field], () => remember(field, state[field]));

/** The open scan's row of the anatomy table for a surface or a lesion class. */
export const anatomyRow = (name) => [...state.scan.surfaces, ...state.scan.lesions].find((row) => row.name === name);
