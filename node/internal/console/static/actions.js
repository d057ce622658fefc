// Asking before a change, and saying how it went.

import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { prose } from "./parts.js";
import { refresh } from "./route.js";

const noticeMs = 8000;
let timer;

// A failure stays until it is dismissed.
function notify(text, failed) {
  const notice = document.getElementById("notice");
  const dismiss = () => patch(notice);
  clearTimeout(timer);
  patch(notice, h("div", { class: failed ? "toast bad" : "toast" }, h("p", {}, prose(text)), h("button", { onclick: dismiss }, "Dismiss")));
  if (!failed) timer = setTimeout(dismiss, noticeMs);
}

function agreed({ question, detail }, label) {
  const dialog = document.getElementById("dialog");
  patch(dialog, h("h2", { id: "question" }, question), h("p", {}, detail), h("div", { class: "buttons" },
    h("button", { autofocus: true, onclick: () => dialog.close("no") }, "Go back"),
    h("button", { class: "primary", onclick: () => dialog.close("yes") }, label)));
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

// perform runs a change, which returns a sentence on what it did.
export async function perform(run) {
  try {
    notify(await run(), false);
  } catch (error) {
    notify(error instanceof Refusal ? error.message : "The node did not answer, so this may or may not have been done.", true);
  }
  refresh();
}

// action returns a button that performs run. With confirm, it asks first.
export function action(label, run, { confirm, primary } = {}) {
  const onclick = async () => {
    if (!confirm || await agreed(confirm, label)) await perform(run);
  };
  return h("button", { class: primary && "primary", onclick }, label);
}
