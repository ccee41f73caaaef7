// A long list to choose from, grouped and searchable. All menus share one dialog.

import { $, el } from "./dom.js";
import { capitalized } from "./numbers.js";
import { recall, remember } from "./state.js";

export const itemWords = ({ group, detail }) => (group ? `${group}: ${detail}` : detail);

/** Items are { name, group, detail }. The reader's choice is kept for as long as the items hold it. */
export class Menu {
  items = [];

  constructor(id, onChoice) {
    Object.assign(this, { button: $(id), onChoice });
    this.button.addEventListener("click", () => this.open());
  }

  get chosen() {
    return this.items.find(({ name }) => name === recall(this.button.id)) ?? this.items[0];
  }

  fill(items) {
    this.items = items;
    this.button.textContent = this.button.title = this.chosen ? itemWords(this.chosen) : "";
  }

  choose({ name }) {
    remember(this.button.id, name);
    this.fill(this.items);
    this.onChoice();
  }

  step(way) {
    this.choose(this.items.at((this.items.indexOf(this.chosen) + way) % this.items.length));
  }

  open() {
    const [dialog, search] = [$("menu"), $("menu-search")];
    const box = this.button.getBoundingClientRect();
    search.value = "";
    search.oninput = () => this.#list(search.value);
    search.onkeydown = moveByKeys;
    dialog.onclick = ({ target }) => target === dialog && dialog.close();
    dialog.onclose = () => document.activeElement.blur();
    dialog.showModal();
    dialog.style.left = `${Math.min(box.left, innerWidth - dialog.offsetWidth - 8)}px`;
    dialog.style.top = `${box.bottom + 2}px`;
    this.#list("");
  }

  #list(query) {
    const terms = query.toLowerCase().split(/\s+/);
    const found = this.items.filter((item) =>
      terms.every((term) => `${itemWords(item)} ${item.name}`.toLowerCase().includes(term)),
    );
    const current = found.includes(this.chosen) && !query ? this.chosen : found[0];
    const line = (item) => {
      const onclick = () => {
        $("menu").close();
        this.choose(item);
      };
      return el("li", { role: "option", "aria-selected": item === current, onclick }, capitalized(item.detail));
    };
    const groups = [...new Set(found.map(({ group }) => group))].map((group) =>
      el(
        "ol",
        { role: "group", "aria-label": group },
        group && el("li", { class: "heading" }, group),
        found.filter((item) => item.group === group).map(line),
      ),
    );
    $("menu-items").replaceChildren(...(found.length ? groups : [el("p", { class: "quiet" }, "Nothing matches.")]));
    $("menu-items").querySelector("[aria-selected=true]")?.scrollIntoView({ block: "center" });
  }
}

function moveByKeys(event) {
  const lines = [...$("menu-items").querySelectorAll("[role=option]")];
  const place = lines.findIndex((line) => line.ariaSelected === "true");
  const way = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!way && event.key !== "Enter") return;
  event.preventDefault();
  if (!way) return lines[place]?.click();
  if (!lines[place + way]) return;
  lines[place].ariaSelected = false;
  lines[place + way].ariaSelected = true;
  lines[place + way].scrollIntoView({ block: "nearest" });
}
