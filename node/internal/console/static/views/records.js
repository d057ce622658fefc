// Records of the audit trail, as the views Audit and Files show them.

import { h } from "../dom.js";
import { size, time, visible } from "../format.js";
import { pageRows } from "../paging.js";
import { muted, stateBadge, table } from "../parts.js";
import { link } from "../route.js";

const maxCalls = 5;

const recordTones = { landed: "ok", consumed: "ok", dead: "bad", expired: "warn", purged: "warn", overflow: "warn" };

// findRecords returns a page. The node breaks a long search off, so it is asked to go on a few times.
export async function findRecords(node, search) {
  const records = [];
  let next = search.after;
  for (let calls = 0; calls < maxCalls && records.length < pageRows && (calls === 0 || next); calls++) {
    const found = await node.ask("audit.ls", { ...search, after: next, limit: pageRows - records.length });
    records.push(...found.records);
    next = found.next;
  }
  return { records, next };
}

// scopeNote keeps an empty list from passing for the whole network's.
export const scopeNote = (me) => me.managed_from && me.managed_from !== me.node &&
  h("p", { class: "banner idle" }, `${me.node} has only its own records. The console at ${me.managed_from} has those of every node.`);

export const noneSoFar = "None matches so far. Next searches further back.";

function what(r) {
  const about = [r.topic, r.queue, r.size !== undefined && size(r.size), r.outcome, r.detail].filter(Boolean).map(visible).join(" · ");
  return [r.id ? h("a", { href: link("files", { id: r.id }) }, visible(r.name ?? r.id)) : r.operation && h("strong", {}, r.operation), h("small", {}, about)];
}

export const recordTable = (records) => table(records, (r) => `${r.node} ${r.unit} ${r.number} ${r.time}`, [
  { title: "Time", class: "tight", cell: (r) => muted(time(r.time)) },
  { title: "Node", class: "tight", cell: (r) => r.node },
  { title: "Event", class: "tight", cell: (r) => stateBadge(recordTones, r.event) },
  { title: "What", class: "text", cell: what },
  { title: "User", class: "tight", cell: (r) => r.user },
]);
