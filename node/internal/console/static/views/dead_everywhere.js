// The nodes that have dead letters, each with its commonest reasons.

import { askEach, once } from "../api.js";
import { h } from "../dom.js";
import { count, plural, sum, visible } from "../format.js";
import { nodePicker } from "../forms.js";
import { manages } from "../page.js";
import { offsetPager, slice } from "../paging.js";
import { card, empty, heading, muted, prose, table } from "../parts.js";
import { link } from "../route.js";
import { absentNote, reporting } from "./absent.js";

const shownReasons = 3;

function reasonsOf(answer) {
  if (answer?.error) return muted(prose(answer.error));
  return answer?.result.reasons.slice(0, shownReasons).map((t) => h("div", {}, `${count(t.messages)} × ${visible(t.value)}`));
}

export default {
  title: "Dead letters",
  async load({ me, node, params, signal }, previous) {
    const { answered, absent } = reporting(await node.ask("survey"));
    const all = answered.filter((n) => n.dead > 0).sort((a, b) => b.dead - a.dead);
    const rows = slice(all, params);
    const asked = rows.map((n) => n.name).filter((name) => manages(me) || name === me.node);
    const reasons = await once(previous?.reasons, rows.map((n) => [n.name, n.dead]), () => askEach(asked, "queue.reasons", { queue: "sys.dead" }, signal));
    return { all, rows, absent, reasons };
  },
  draw: (page, { all, rows, absent, reasons }) => [
    heading("Dead letters", `${plural(sum(all, (n) => n.dead), "message")} at ${plural(all.length, "node")}.`, nodePicker(page, { whole: true })),
    card("", null,
      all.length === 0 ? empty("No dead letters", "None of the nodes that answered has any.") : table(rows, (n) => n.name, [
        { title: "Node", class: "lead", cell: (n) => (manages(page.me) || n.name === page.me.node ? h("a", { href: link("dead", { at: n.name }) }, n.name) : n.name) },
        { title: "Dead letters", class: "number", cell: (n) => count(n.dead) },
        { title: "Commonest reasons in sys.dead", class: "text wide", cell: (n) => reasonsOf(reasons.value?.find((r) => r.node === n.name)) },
      ]),
      offsetPager(page.params, all.length), absentNote(absent)),
  ],
};
