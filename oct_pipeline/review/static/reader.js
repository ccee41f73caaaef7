// Who is at this tab. A name is taken without asking only if it can be nobody else's.

import { $, option } from "./dom.js";
import { ask } from "./messages.js";
import { recall, remember, set, state } from "./state.js";

const COOKIE = "oct-pipeline-reader";

// A restarted server has another port. A cookie outlasts that, and the tab's own storage does not.
function lastNameInBrowser() {
  const cookie = document.cookie.split("; ").find((text) => text.startsWith(`${COOKIE}=`));
  return cookie && decodeURIComponent(cookie.slice(COOKIE.length + 1));
}

function setName(name) {
  set({ reader: name.trim() });
  remember("reader", state.reader);
  if (state.reader) document.cookie = `${COOKIE}=${encodeURIComponent(state.reader)}; SameSite=Strict; max-age=2592000`;
}

export function startReader() {
  const { reader, readers, opened_before, limits } = state.session;
  const last = lastNameInBrowser();
  const candidates = [...new Set([reader, last, ...readers].filter(Boolean))];
  const certain = candidates.length === 1 && (last || !opened_before);
  setName(recall("reader") || (certain ? reader : ""));
  $("readers").append(...candidates.map((name) => option(name, name)));
  Object.assign($("who"), { value: state.reader, maxLength: limits.name });
  $("who").addEventListener("input", ({ target }) => setName(target.value));
  readerName();
}

/** The reader's name, which is asked for if there is none; "" if the reader gives none. */
export async function readerName() {
  if (state.reader) return state.reader;
  const options = { list: "readers", value: lastNameInBrowser(), maxLength: state.session.limits.name };
  setName((await ask("Who is reading? Changes are recorded under this name.", "Continue", options)) ?? "");
  $("who").value = state.reader;
  return state.reader;
}
