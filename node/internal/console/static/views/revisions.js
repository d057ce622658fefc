// The revisions of the network file: who runs which, and what each changed.

import { attempt } from "../api.js";
import { h } from "../dom.js";
import { plural, time } from "../format.js";
import { searchBox, searchText } from "../forms.js";
import { offsetPager, rowsAt, slice, stateFilter } from "../paging.js";
import { card, empty, heading, muted, outcome, prose, stateBadge, table } from "../parts.js";

const tones = { refused: "bad", rolled_back: "bad", drifted: "warn", pending: "idle", current: "ok" };

function runs(n) {
  if (n.revision > 0) return `Revision ${n.revision}`;
  return n.state === "pending" && !n.time ? muted("Not known") : "Its own file";
}

const nodeTable = (nodes) => table(nodes, (n) => n.node, [
  { title: "Node", class: "lead", cell: (n) => [h("strong", {}, n.node), h("small", {}, n.release)] },
  { title: "Runs", class: "tight", cell: runs },
  { title: "State", class: "tight", cell: (n) => stateBadge(tones, n.state) },
  { title: "Why", class: "text", cell: (n) => n.reason && prose(n.reason) },
]);

const historyTable = (entries) => table(entries, (e) => e.revision, [
  { title: "Revision", class: "lead", cell: (e) => [h("strong", {}, `Revision ${e.revision}`), h("small", {}, `By ${e.by}, for ${plural(e.nodes, "node")}`)] },
  { title: "Pushed", class: "tight", cell: (e) => muted(time(e.time)) },
  { title: "What changed", class: "text", cell: (e) => (e.changes.length > 0 ? e.changes.map((line) => h("div", {}, prose(line))) : muted("No setting")) },
]);

export default {
  title: "Revisions",
  async load({ node, params }) {
    const [status, history] = await Promise.all([
      attempt(node.ask("config.page", { node: searchText(params), state: params.state, ...rowsAt(params) })), node.ask("config.history"),
    ]);
    return { status, history: (history ?? []).toSorted((a, b) => b.revision - a.revision) };
  },
  draw: ({ params }, { status, history }) => [
    heading("Revisions", "Which network file each node runs, and what each push changed."),
    card("Nodes", status.value && [stateFilter(params, status.value.states, tones), searchBox("Find a node", params)],
      outcome(status, ({ nodes, total }) => [total > 0 ? nodeTable(nodes) : empty("No nodes", "None matches."), offsetPager(params, total)])),
    (status.value || history.length > 0) && card("History", null,
      history.length > 0 ? historyTable(slice(history, params, "older")) : empty("No revisions", "Make one with `postroad config push`."),
      offsetPager(params, history.length, "older")),
  ],
};
