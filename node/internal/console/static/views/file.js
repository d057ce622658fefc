// One file or message: how far it has come at each destination, and its way there.

import { h } from "../dom.js";
import { count, plural, size, sum, time, visible } from "../format.js";
import { searchBox, searchText } from "../forms.js";
import { cursorPager, offsetPager, rowsAt, stateFilter } from "../paging.js";
import { card, heading, linkButton, muted, prose, stateBadge, table } from "../parts.js";
import { link } from "../route.js";
import { findRecords, recordTable, scopeNote } from "./records.js";

const tones = { pending: "warn", dead: "bad", expired: "bad", superseded: "idle", arrived: "ok", landed: "ok", consumed: "ok" };

function progress(states) {
  const all = sum(Object.values(states), (n) => n);
  const there = sum(Object.entries(states), ([state, n]) => (tones[state] === "ok" ? n : 0));
  return h("div", { class: "caption" },
    h("strong", {}, `At ${count(there)} of ${plural(all, "destination")}`), h("progress", { max: all || 1, value: there, "aria-hidden": "true" }));
}

export default {
  title: "Files",
  async load({ node, params }) {
    const [tracked, way] = await Promise.all([
      node.ask("track", { id: params.id, node: searchText(params), state: params.state, ...rowsAt(params) }),
      findRecords(node, { id: params.id, after: params.after }),
    ]);
    return { ...tracked, way };
  },
  draw: ({ me, params }, { message: m, destinations, total, states, way }) => [
    heading(visible(m.name ?? m.id), [`From ${m.origin}`, m.topic && `on ${m.topic}`, size(m.size ?? 0), time(m.time), `id ${visible(m.id)}`].filter(Boolean).join(" · "),
      linkButton("All files", link("files"))),
    scopeNote(me),
    card("Destinations", [stateFilter(params, states, tones), searchBox("Find a node", params)],
      progress(states),
      table(destinations, (d) => `${d.node} ${d.queue}`, [
        { title: "Node", class: "lead", cell: (d) => [h("strong", {}, d.node), h("small", {}, d.queue)] },
        { title: "State", class: "tight", cell: (d) => stateBadge(tones, d.state) },
        { title: "Since", class: "tight", cell: (d) => muted(time(d.time)) },
        { title: "Why", class: "text", cell: (d) => [d.waits_at && `Waits at ${d.waits_at}. `, d.reason && muted(prose(d.reason))] },
      ]),
      offsetPager(params, total)),
    card("Its way", null, recordTable(way.records), cursorPager(params, way.next)),
  ],
};
