// The frame of the page: the login, the tabs, the keys, and the loop that keeps the view fresh.
//
// A view has a title, load(page, previous) and draw(page, data). previous is what load returned last time, unless the
// user has come from elsewhere or asked for a refresh. A view with forAll needs no `admin: true`.

import { ask, get, Refusal, setLogin } from "./api.js";
import { h, patch } from "./dom.js";
import { shortCount, sum, time } from "./format.js";
import { record } from "./history.js";
import { prose } from "./parts.js";
import { adjust, current, link, refresh } from "./route.js";
import dead, { deadQueues } from "./views/dead.js";
import events from "./views/events.js";
import loginForm from "./views/login.js";
import network from "./views/network.js";
import queues from "./views/queues.js";
import send from "./views/send.js";
import topics from "./views/topics.js";
import trace from "./views/trace.js";
import transfers from "./views/transfers.js";

const views = { network, queues, dead, transfers, topics, events, send, trace };
const refreshMs = 2000;
const main = document.getElementById("view");

let me; // who is logged in, and where
let needsLogin = false;
let shown; // the view on the screen, with what was loaded for it
let failure; // of the latest load
let loads = 0;
let timer;

const permitted = () => Object.keys(views).filter((name) => me && (me.admin || views[name].forAll));

const viewName = () => (permitted().includes(current().view) ? current().view : permitted()[0]);

async function load(keep) {
  const mine = ++loads;
  clearTimeout(timer);
  try {
    const who = await get("whoami");
    const status = who.admin ? await ask("status") : { queues: await ask("queue.ls") };
    if (mine !== loads) return;
    [me, needsLogin] = [who, false];
    record(status.queues, status.uptime_seconds);
    const name = viewName();
    const page = { me, status, params: current().params };
    const data = await views[name].load?.(page, keep && shown?.name === name ? shown.data : undefined);
    if (mine !== loads) return;
    [shown, failure] = [{ name, page, data, at: Date.now() }, undefined];
  } catch (error) {
    if (mine !== loads) return;
    failure = error;
    if (error.status === 401) [me, shown, needsLogin] = [undefined, undefined, true];
    if (shown?.name !== viewName()) shown = undefined;
  }
  draw();
  // A wrong password is not tried again, and a hidden tab asks for nothing.
  if (!needsLogin && !document.hidden) timer = setTimeout(() => load(true), refreshMs);
}

let triedLogin = false;

function logIn(login) {
  triedLogin = Boolean(login);
  setLogin(login);
  refresh();
}

function draw() {
  const view = shown && views[shown.name];
  document.title = [view?.summary?.(shown.data) ?? view?.title, me?.node, "Postroad"].filter(Boolean).join(" · ");
  patch(document.getElementById("bar"), bar());
  if (needsLogin) {
    patch(main, loginForm(logIn, triedLogin && failure.message));
    return;
  }
  patch(main, failure && banner(), view && h("div", { class: failure ? "view stale" : "view", "data-key": shown.name },
    view.draw({ ...shown.page, params: shown.name === viewName() ? current().params : shown.page.params }, shown.data)));
}

function banner() {
  const cause = failure instanceof Refusal ? prose(failure.message) : `${me?.node ?? "The node"} does not answer. Check that it is running`;
  return h("p", { class: "banner", role: "alert" }, h("strong", {}, cause, ". "), shown && `What you see is from ${time(shown.at)}.`);
}

function bar() {
  const letters = shown ? sum(deadQueues(shown.page.status), (q) => q.messages) : 0;
  const tab = (name, i) => h("a", { href: link(name), "aria-current": name === viewName() && "page", title: `Press ${i + 1}` },
    views[name].title, name === "dead" && letters > 0 && h("span", { class: "badge warn" }, shortCount(letters)));
  return [
    h("a", { class: "brand", href: link("") }, h("img", { src: "console/icon.svg", alt: "" }), "Postroad", me && h("span", {}, me.node)),
    h("nav", { "aria-label": "Views" }, permitted().map(tab)),
    h("div", { class: "buttons" },
      h("button", { class: "quiet", onclick: switchTheme }, isDark() ? "Light" : "Dark"),
      me?.user && h("button", { class: "quiet", onclick: () => logIn() }, `Log out ${me.user}`)),
  ];
}

const root = document.documentElement;
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemDark.matches);

// Switching back to what the system prefers follows the system again.
function switchTheme() {
  const other = isDark() ? "light" : "dark";
  root.dataset.theme = isDark() === systemDark.matches ? other : "";
  draw();
  localStorage.setItem("theme", root.dataset.theme);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape" && viewName() === "network") adjust({ node: "" });
  if (event.target.closest("input, textarea, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    main.querySelector("input")?.focus();
  } else if (/^[1-9]$/.test(event.key) && permitted()[event.key - 1]) {
    location.hash = link(permitted()[event.key - 1]);
  }
}

function onNavigation() {
  if (shown?.name !== viewName()) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  draw();
  load(true);
}

addEventListener("hashchange", onNavigation);
addEventListener("refresh", () => load(false));
addEventListener("redraw", draw);
addEventListener("resize", draw);
addEventListener("keydown", onKey);
systemDark.addEventListener("change", draw);
document.addEventListener("visibilitychange", () => document.hidden || needsLogin || load(true));
load(false);
root.dataset.theme = localStorage.getItem("theme") ?? "";
