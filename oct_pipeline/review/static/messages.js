// Telling the reader things, and asking questions.

import { $, el } from "./dom.js";

let timer;

export function tell(text, { error = false } = {}) {
  Object.assign($("toast"), { textContent: text, hidden: false, className: error ? "error" : "" });
  clearTimeout(timer);
  timer = setTimeout(() => ($("toast").hidden = true), error ? 9000 : 4000);
}

export const complain = (error) => tell(error.message, { error: true });

/** Shows a dialog, and resolves to the value of the button that closed it; to "" if it was cancelled. */
function answerOf(dialog, question) {
  dialog.querySelector("h2").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      document.activeElement.blur();
      resolve(dialog.returnValue);
    };
  });
}

/** The text that the reader types, or null. `list` is the id of the suggestions. */
export async function ask(question, verb, { list = "whys", value = "", maxLength, kind = "good" } = {}) {
  const input = Object.assign($("ask").querySelector("input"), { value, maxLength });
  input.setAttribute("list", list);
  Object.assign($("ask").querySelector("button"), { textContent: verb, className: `end ${kind}` });
  return (await answerOf($("ask"), question)) ? input.value.trim() : null;
}

/** The key of the answer that the reader picks, or "". Enter picks the first. */
export function choose(question, answers) {
  const buttons = Object.entries(answers).map(([value, text]) => el("button", { value }, text));
  buttons[0].className = "good";
  $("answers").replaceChildren(...buttons);
  return answerOf($("choose"), question);
}
