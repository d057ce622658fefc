// What surrounds every view: the title, the bar, and the banners that say why the view may be out of date.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { time } from "./format.js";
import { loaded } from "./loader.js";
import { prose } from "./parts.js";
import { own } from "./pulse.js";
import { current, link, redraw } from "./route.js";
import { permitted, views } from "./views/index.js";

const ownName = () => own.me?.node ?? "The node";

export function titleOf(view, node) {
  const alarm = own.silent ? `${ownName()} does not answer` : own.restarted && `${ownName()} has restarted`;
  return [alarm || view, node ?? own.me?.node, "Postroad"].filter(Boolean).join(" · ");
}

export function banners(view) {
  const banner = (tone, cause, ...rest) => h("p", { class: `banner ${tone}`, role: "alert" }, h("strong", {}, cause, ". "), rest);
  const age = loaded.at && `What you see is from ${time(loaded.at)}. `;
  if (own.silent) return banner("bad", `${ownName()} does not answer`, "Check that it is running. ", age);
  const { failure } = loaded;
  const cause = failure instanceof Refusal ? prose(failure.message) : "The answer did not come";
  const back = Object.keys(current().params).length > 0 && h("a", { href: link(view, { at: "" }) }, `Start again at ${ownName()}`);
  return [
    own.restarted && banner("warn", `${ownName()} has restarted`, "Its channels may take a moment to come back."),
    failure && banner("bad", cause, age, back),
  ];
}

export function bar(view, logOut) {
  const { me } = own;
  const tab = (name, i) => h("a", { href: link(name), "aria-current": name === view && "page", title: i < 9 && `Press ${i + 1}` }, views[name].title);
  return [
    h("a", { class: "brand", href: link("", { at: "" }) }, h("img", { src: "console/icon.svg", alt: "" }), "Postroad", me && h("span", {}, me.node)),
    h("nav", { "aria-label": "Views" }, me && permitted(me).map(tab)),
    h("div", { class: "buttons" },
      h("button", { class: "quiet", onclick: switchTheme }, isDark() ? "Light" : "Dark"),
      me?.user && h("button", { class: "quiet", onclick: logOut }, `Log out ${me.user}`)),
  ];
}

const root = document.documentElement;
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemDark.matches);

// Switching back to what the system prefers follows the system again.
function switchTheme() {
  const other = isDark() ? "light" : "dark";
  root.dataset.theme = isDark() === systemDark.matches ? other : "";
  redraw();
  localStorage.setItem("theme", root.dataset.theme);
}

export function followTheme() {
  systemDark.addEventListener("change", redraw);
  root.dataset.theme = localStorage.getItem("theme") ?? "";
}
