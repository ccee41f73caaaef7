// The scan's journal, newest first.

import { $, el } from "./dom.js";
import { goTo } from "./navigation.js";
import { state, watch } from "./state.js";

export function startHistory() {
  watch(["scan"], () => {
    const items = state.scan?.history.map(item).reverse() ?? [];
    $("history").replaceChildren(...(items.length ? items : [el("li", { class: "quiet" }, "Nothing yet.")]));
  });
}

function item(step) {
  const when = new Date(step.when).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const [bscan] = step.bscans;
  return el(
    "li",
    { class: step.undone ? "undone" : null, "data-bscan": bscan, onclick: () => bscan !== undefined && goTo(bscan) },
    el("div", {}, step.words, step.why && `: “${step.why}”`),
    el("div", { class: "quiet" }, `${step.who} · ${when}`),
  );
}
