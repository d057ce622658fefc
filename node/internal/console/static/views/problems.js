// Problems, each as what is wrong, why, and what to do.

import { h } from "../dom.js";
import { manages } from "../page.js";
import { badge, prose } from "../parts.js";
import { link } from "../route.js";

// remedy leads to the view that does what the node's advice does with a command, if the console reaches that node.
function remedy(p, me) {
  const reached = p.node === me.node || manages(me);
  const [, queue] = p.what.match(/^(sys\.dead\S*) holds/) ?? [];
  if (reached && queue) return h("a", { href: link("dead", { at: p.node, queue }) }, "See why, and redrive them");
  if (reached && p.what.includes(" has a late sender: ")) return h("a", { href: link("files", { at: "", state: "late" }) }, "See who is late");
  return prose(p.remedy);
}

// problemList may be given a function that says where a problem is.
export function problemList(problems, me, where) {
  return h("ul", { class: "problems" }, problems.map((p) => {
    const [, what, why] = p.what.match(/^([^`]*?): (.*)$/s) ?? [];
    // The key leaves out counts and times, which change while the problem stays.
    return h("li", { "data-key": `${p.node} ${p.peer} ${p.remedy.replace(/\d+/g, "")}` },
      h("div", { class: "tags" }, p.blocked ? badge("bad", "Held up") : badge("warn", "Warning"), where && ["at", where(p)]),
      h("h3", {}, prose(what ?? p.what.replace(/\.$/, ""))),
      why && h("p", { class: "muted" }, prose(why)),
      h("p", { class: "remedy" }, remedy(p, me)));
  }));
}
