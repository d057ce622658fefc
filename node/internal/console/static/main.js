// Joins the parts of the page: the login, the address, the keys and the view.

import { dismissAll } from "./actions.js";
import { attempt, hasTicket, operations, setLogin } from "./api.js";
import { h, patch } from "./dom.js";
import { banners, bar, followTheme, titleOf } from "./frame.js";
import { forget, load, loaded, stopLoading, subjectOf } from "./loader.js";
import { empty } from "./parts.js";
import { own, watch } from "./pulse.js";
import { adjust, current, link } from "./route.js";
import { permitted, screenOf } from "./views/index.js";
import loginForm from "./views/login.js";

const typingMs = 150;
const main = document.getElementById("view");

// login is "typed" or "kept" while one is tried or used, and "ended" after logging out.
let login = hasTicket() ? "kept" : undefined;

function screen() {
  const { view, params } = current();
  const shown = screenOf(own.me, view, params);
  return { ...shown, params, subject: subjectOf(shown.name, params) };
}

function reload(options) {
  if (!own.me || own.silent) return;
  const { view, subject, params } = screen();
  load(own.me, view, subject, params, options);
}

function draw() {
  const shown = own.me && screen();
  const { page, data } = shown?.subject === loaded.subject ? loaded : {};
  document.title = titleOf(page ? shown.view.summary?.(data) ?? shown.view.title : shown?.view.title, page?.node.name);
  patch(document.getElementById("bar"), bar(shown?.name, () => logIn()));
  if (!shown) {
    const refusal = { typed: own.refusal, kept: "Your login has ended, as it does after 12 hours or when the node restarts or fails over." }[login];
    patch(main, banners(), (own.refusal || login === "ended" || login === "typed") && loginForm(logIn, own.refusal && refusal));
    return;
  }
  // Another node may take seconds over the next page or a search.
  const awaited = page && page.node.name !== own.me.node && JSON.stringify(page.params) !== JSON.stringify(shown.params);
  const content = page
    ? h("div", { class: own.silent || loaded.failure ? "view stale" : "view", "data-key": shown.subject, "aria-busy": awaited && "true" },
      shown.view.draw({ ...page, params: shown.params }, data))
    : !own.silent && !loaded.failure && empty("Looking…", "");
  patch(main, banners(shown.name), content);
}

function logIn(typed) {
  login = typed ? "typed" : "ended";
  setLogin(typed);
  watch(onBeat);
  clear();
  draw();
}

function clear() {
  forget();
  dismissAll();
  patch(document.getElementById("nodes"));
}

function onBeat(before) {
  if (own.refusal) clear();
  else if (own.silent) stopLoading();
  else if (!before.me || before.silent) resume();
  if (["silent", "restarted", "refusal"].some((field) => own[field] !== before[field]) || !before.me) draw();
}

async function resume() {
  reload({ keep: false });
  if (!own.me.admin) return;
  const { value = [] } = await attempt(operations().ask("node.ls", { pattern: "*" })).catch(() => ({})); // they are only suggestions
  if (own.me) patch(document.getElementById("nodes"), value.map((name) => h("option", { value: name })));
}

function onKey(event) {
  if (!own.me || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape" && screen().name === "network") adjust({ node: "" });
  if (event.target.closest("input, textarea, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    (main.querySelector("input[type=search]") ?? main.querySelector("input"))?.focus();
  } else if (/^[1-9]$/.test(event.key) && permitted(own.me)[event.key - 1]) {
    location.hash = link(permitted(own.me)[event.key - 1]);
  }
}

function onNavigation() {
  dismissAll();
  document.activeElement.closest(".pager")?.parentElement.scrollIntoView(); // a new page is read from its top
  if (own.me && screen().subject !== loaded.subject) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  reload({ keep: true });
  draw();
  for (const form of document.forms) form.reset();
}

addEventListener("hashchange", onNavigation);
addEventListener("adjust", () => {
  reload({ keep: true, delayMs: typingMs });
  draw();
});
addEventListener("refresh", () => reload({ keep: false }));
addEventListener("redraw", draw);
addEventListener("resize", draw);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || reload({ keep: true }));
followTheme();
watch(onBeat);
