// Consumer groups with their lag, and topics.

import { attempt } from "../api.js";
import { h } from "../dom.js";
import { ago, count, size } from "../format.js";
import { nodePicker, searchBox, searchText } from "../forms.js";
import { cursorPager, offsetPager, pageRows, rowsAt } from "../paging.js";
import { badge, card, empty, heading, table } from "../parts.js";

function groupTable(groups) {
  const most = Math.max(...groups.map((g) => g.lag), 1);
  const state = (g) => (g.fetching_history ? badge("idle", "Fetching history") : g.lag > 0 && g.members === 0 && badge("warn", "No one is reading"));
  return table(groups, (g) => g.name, [
    { title: "Group", class: "lead", cell: (g) => [h("strong", {}, g.name), h("small", {}, g.patterns.join(", "), g.where && ` where ${g.where}`)] },
    { title: "Lag", class: "number", cell: (g) => count(g.lag) },
    { title: "", class: "spark", cell: (g) => h("progress", { max: most, value: g.lag, "aria-hidden": "true" }) },
    { title: "Members", class: "number", cell: (g) => count(g.members) },
    { title: "Leased", class: "number", cell: (g) => count(g.leased) },
    { title: "Done", class: "number", cell: (g) => count(g.out) },
    { title: "Dead", class: "number", cell: (g) => count(g.dead) },
    { title: "Dropped", class: "number", cell: (g) => count(g.dropped) },
    { title: "State", class: "text", cell: state },
  ]);
}

const topicTable = (topics) => table(topics, (t) => t.name, [
  { title: "Topic", class: "lead", cell: (t) => h("strong", {}, t.name) },
  { title: "Latest", cell: (t) => `${ago(t.last_age_seconds)}, from ${t.last_origin}` },
  { title: "Its size", class: "number", cell: (t) => size(t.last_bytes) },
  { title: "Subscribers here", class: "number", cell: (t) => count(t.subscribers) },
  { title: "Neighbours", class: "number", cell: (t) => count(t.brokers) },
]);

export default {
  title: "Topics",
  anyNode: true,
  // A text with a star is a pattern, and any other is a part of a name.
  async load({ node, params }) {
    const text = searchText(params);
    const [groups, { value, refusal }] = await Promise.all([
      node.ask("consumer.page", { text, ...rowsAt(params) }),
      attempt(node.ask("topic.ls", { [text.includes("*") ? "pattern" : "text"]: text, after: params.after, limit: pageRows + 1 })),
    ]);
    return { groups, topics: value ?? [], refusal };
  },
  draw(page, { groups, topics, refusal }) {
    const { params } = page;
    const none = (title, hint) => empty(title, params.q ? "None matches." : hint);
    return [
      heading("Topics", `What is published at ${page.node.name} or reaches it, and how far behind its readers are.`,
        nodePicker(page), searchBox("Name, or prices.**", params, { refusal })),
      card("Consumer groups", null,
        groups.total > 0 ? groupTable(groups.rows) : none("No consumer groups", "Start one with `postroad sub PATTERN --consumer NAME`."),
        offsetPager(params, groups.total)),
      !refusal && card("Topics", null,
        topics.length > 0 ? topicTable(topics.slice(0, pageRows)) : none("No topics", "A topic appears with its first publication."),
        cursorPager(params, topics.length > pageRows && topics[pageRows - 1].name)),
    ];
  },
};
