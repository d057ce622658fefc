// Asking before a change, doing it once, and saying how it went.

import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { prose } from "./parts.js";
import { own } from "./pulse.js";
import { redraw, refresh } from "./route.js";

const noticeMs = 8000;
const notice = document.getElementById("notice");
const dialog = document.getElementById("dialog");
const pending = new Set(); // the keys of what is under way
let timer;

// The second click of a double click would act again, or on the row that has moved under the pointer. So would a held key.
for (const type of ["click", "keydown"]) {
  addEventListener(type, (event) => {
    const again = type === "click" ? event.detail > 1 && event.target.closest("button") : event.repeat && event.key === "Enter";
    if (!again || event.target.closest("textarea")) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}

// The page scrolls so that the notice does not cover what has the focus.
function show(toast) {
  clearTimeout(timer);
  patch(notice, toast);
  document.documentElement.style.setProperty("--notice-height", `${notice.offsetHeight}px`);
  if (toast && document.activeElement.matches("button, input")) document.activeElement.scrollIntoView({ block: "nearest" });
}

// A failure stays until it is dismissed.
function notify(text, failed) {
  show(h("div", { class: failed ? "toast bad" : "toast" }, h("p", {}, prose(text)), h("button", { onclick: () => show() }, "Dismiss")));
  if (!failed) timer = setTimeout(() => show(), noticeMs);
}

// dismissAll takes away the notice, and answers an open question with no.
export function dismissAll() {
  show();
  dialog.close("no");
  patch(dialog);
}

function agreed({ question, detail }, label) {
  patch(dialog, h("h2", { id: "question" }, question), h("p", {}, detail), h("div", { class: "buttons" },
    h("button", { autofocus: true, onclick: () => dialog.close("no") }, "Go back"),
    h("button", { class: "primary", onclick: () => dialog.close("yes") }, label)));
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

export const isPending = (key) => pending.has(key);

// perform runs a change, which returns a sentence on what it did. It does nothing while another of that key is under way.
export async function perform(key, run) {
  if (pending.has(key)) return;
  const user = own.me?.user;
  pending.add(key);
  show();
  redraw();
  const [text, failed] = await run().then((done) => [done, false], (error) =>
    [error instanceof Refusal ? error.message : "The node did not answer, so this may or may not have been done.", true]);
  pending.delete(key);
  redraw();
  if (own.me?.user === user) notify(text, failed);
  refresh();
}

// busyButton shows whether what has the key is under way. It is not disabled, since that would take the focus from it.
export const busyButton = (key, label, attributes) =>
  h("button", { ...attributes, "data-key": key, "aria-disabled": isPending(key) && "true" }, label, isPending(key) && "…");

// action returns a button that performs run on a subject, which is a list of what names it. With confirm, it asks first.
export function action(label, subject, run, { confirm, primary } = {}) {
  const key = JSON.stringify([label, subject]);
  const onclick = async () => {
    if (!isPending(key) && (!confirm || await agreed(confirm, label))) await perform(key, run);
  };
  return busyButton(key, label, { class: primary && "primary", type: "button", onclick });
}
