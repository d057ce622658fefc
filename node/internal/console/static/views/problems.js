// Problems, each as what is wrong, why, and what to do.

import { h } from "../dom.js";
import { badge, prose } from "../parts.js";
import { link } from "../route.js";

// problemList takes the name of the node that serves the page, and optionally what says where a problem is.
export function problemList(problems, self, where) {
  return h("ul", { class: "problems" }, problems.map((p) => {
    const [, what, why] = p.what.match(/^([^`]*?): (.*)$/s) ?? [];
    const ownDeadLetters = p.node === self && /^sys\.dead\S* holds/.test(p.what);
    return h("li", {},
      h("div", { class: "tags" }, p.blocked ? badge("bad", "Held up") : badge("warn", "Warning"), where && ["at", where(p)]),
      h("h3", {}, prose(what ?? p.what.replace(/\.$/, ""))),
      why && h("p", { class: "muted" }, prose(why)),
      h("p", { class: "remedy" }, ownDeadLetters ? h("a", { href: link("dead") }, "See why, and redrive them") : prose(p.remedy)));
  }));
}
