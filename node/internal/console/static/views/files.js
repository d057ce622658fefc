// Finds a file by its name, and shows whose files are late.

import { attempt, once } from "../api.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { searchBox, searchText } from "../forms.js";
import { cursorPager, offsetPager, rowsAt, stateFilter } from "../paging.js";
import { card, empty, heading, outcome, stateBadge, table } from "../parts.js";
import { link, refresh } from "../route.js";
import file from "./file.js";
import { findRecords, noneSoFar, recordTable, scopeNote } from "./records.js";

const tones = { late: "bad", waiting: "idle", received: "ok" };

const noSuchName = "The audit trail has no put with that name. Case matters, and a group is found only by its own name.";

// Those who are late are shown first, unless another state is chosen.
async function findExpected(node, params) {
  const ask = (state) => node.ask("expect.ls", { state, ...rowsAt(params) });
  const found = await ask(params.state);
  return !params.state && found.states.late > 0 ? { ...(await ask("late")), state: "late" } : { ...found, state: params.state };
}

const expectedList = (params, { senders, total }) => [
  total === 0 ? empty("No senders", "A queue's `expect` says who must deliver what by when.") : table(senders, (s) => `${s.queue} ${s.node} ${s.name} ${s.due}`, [
    { title: "Sender", class: "lead", cell: (s) => [h("strong", {}, s.node), h("small", {}, `To ${s.queue}`)] },
    { title: "File", cell: (s) => h("a", { href: link("files", { q: s.name }) }, s.name) },
    { title: "Due", cell: (s) => time(s.due) },
    { title: "Received", cell: (s) => s.received && time(s.received) },
    { title: "State", cell: (s) => stateBadge(tones, s.state) },
  ]),
  offsetPager(params, total),
];

export default {
  title: "Files",
  allowed: (me) => me.audit,
  variant: (params) => params.id && file,
  async load({ node, params }, previous) {
    const text = searchText(params);
    if (!text) return { expected: await attempt(findExpected(node, params)) };
    const search = { name: `*${text}*`, event: "put", newest_first: true, after: params.after };
    return { found: await once(previous?.found, search, () => findRecords(node, search)) };
  },
  draw: ({ me, params }, { expected, found }) => [
    heading("Files", "Find a file or a publication by a part of its name, and see how far it has come.", searchBox("Find a file", params, { submit: refresh })),
    scopeNote(me),
    found && card("Sent", null, outcome(found, ({ records, next }) => [
      records.length > 0 ? recordTable(records) : empty("No file", next ? noneSoFar : noSuchName), cursorPager(params, next),
    ])),
    expected && card("Expected today", expected.value && stateFilter({ state: expected.value.state }, expected.value.states, tones),
      outcome(expected, (value) => expectedList(params, value))),
  ],
};
