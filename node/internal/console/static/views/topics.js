// Consumer groups with their lag, and topics.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { ago, count, size } from "../format.js";
import { badge, card, empty, form, heading, table } from "../parts.js";
import { adjust } from "../route.js";

const maxTopics = 200;

function groupTable(groups) {
  const most = Math.max(...groups.map((g) => g.lag), 1);
  const state = (g) => (g.fetching_history ? badge("idle", "Fetching history") : g.lag > 0 && g.members === 0 && badge("warn", "No one is reading"));
  return table(groups.toSorted((a, b) => b.lag - a.lag), (g) => g.name, [
    { title: "Group", class: "lead", cell: (g) => [h("strong", {}, g.name), h("small", {}, g.patterns.join(", "))] },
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

const topicTable = (topics) => [
  table(topics, (t) => t.name, [
    { title: "Topic", class: "lead", cell: (t) => h("strong", {}, t.name) },
    { title: "Latest", cell: (t) => `${ago(t.last_age_seconds)}, from ${t.last_origin}` },
    { title: "Its size", class: "number", cell: (t) => size(t.last_bytes) },
    { title: "Subscribers here", class: "number", cell: (t) => count(t.subscribers) },
    { title: "Neighbours", class: "number", cell: (t) => count(t.brokers) },
  ]),
  topics.length >= maxTopics && h("p", { class: "footnote" }, `These are the first ${maxTopics}. A pattern finds the others.`),
];

export default {
  title: "Topics",
  load: ({ params }) => Promise.all([ask("consumer.ls"), ask("topic.ls", { pattern: params.pattern, limit: maxTopics })]),
  draw: ({ me, params }, [groups, topics]) => [
    heading("Topics", `What is published at ${me.node} or reaches it, and how far behind its readers are.`),
    card("Consumer groups", null, groups?.length > 0 ? groupTable(groups) : empty("No consumer groups", "Start one with `postroad sub PATTERN --consumer NAME`.")),
    card("Topics",
      form({ class: "buttons" }, adjust,
        h("input", { type: "search", name: "pattern", value: params.pattern, placeholder: "prices.**", "aria-label": "Topic pattern" }), h("button", {}, "Find")),
      topics?.length > 0 ? topicTable(topics) : empty("No topics", "A topic appears with its first publication.")),
  ],
};
