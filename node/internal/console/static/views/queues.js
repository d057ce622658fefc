// A node's queues.

import { sparkline } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, perSecond } from "../format.js";
import { nodePicker, searchBox, searchText } from "../forms.js";
import { queueKey, record, samplesOf } from "../history.js";
import { offsetPager, rowsAt } from "../paging.js";
import { card, empty, heading, table } from "../parts.js";
import { link } from "../route.js";
import queue, { holds, role, state } from "./queue.js";

function queueTable(node, rows) {
  const latest = (q, name) => holds(q) && perSecond(samplesOf(node, q).at(-1)?.[name] ?? 0);
  const name = (q) => (holds(q) ? h("a", { href: link("queues", { name: q.name, via: q.via }) }, q.name) : h("strong", {}, q.name));
  return table(rows, queueKey, [
    { title: "Queue", class: "lead", cell: (q) => [name(q), h("small", {}, role(q))] },
    { title: "Depth", class: "number", cell: (q) => holds(q) && count(q.messages) },
    { title: "", class: "spark", cell: (q) => sparkline(samplesOf(node, q), ["depth"]) },
    { title: "Oldest", class: "number", cell: (q) => q.messages > 0 && duration(q.oldest_age_seconds) },
    { title: "In", class: "number", cell: (q) => latest(q, "in") },
    { title: "Out", class: "number", cell: (q) => latest(q, "out") },
    { title: "", class: "spark", cell: (q) => sparkline(samplesOf(node, q), ["in", "out"]) },
    { title: "State", class: "text", cell: state },
  ]);
}

export default {
  title: "Queues",
  anyNode: true,
  allowed: () => true,
  variant: (params) => params.name && queue,
  async load({ node, params }) {
    const found = await node.ask("queue.page", { text: searchText(params), ...rowsAt(params) });
    record(node.name, found.rows);
    return found;
  },
  draw: (page, { rows, total }) => [
    heading("Queues", `What ${page.node.name} holds, for its own consumers and for other nodes.`, nodePicker(page), searchBox("Find a queue", page.params)),
    card("", null, total === 0 ? empty("No queues", "None matches, or your login may use none.") : queueTable(page.node.name, rows),
      offsetPager(page.params, total)),
  ],
};
