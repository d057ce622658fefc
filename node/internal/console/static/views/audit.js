// The audit trail, to search, export and verify.

import { action } from "../actions.js";
import { once, operations, Refusal } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { choice, field, form } from "../forms.js";
import { cursorPager } from "../paging.js";
import { card, empty, heading, outcome } from "../parts.js";
import { adjust, firstPage, refresh } from "../route.js";
import { csvLine, save } from "../save.js";
import { findRecords, noneSoFar, recordTable, scopeNote } from "./records.js";

const maxExported = 100_000;
const events = ["put", "arrived", "landed", "consumed", "expired", "dead", "superseded", "purged", "moved", "redriven", "operation", "revision", "start", "stop", "overflow"];
const columns = ["time", "received", "node", "event", "id", "origin", "queue", "topic", "name", "size", "blake3", "user", "address", "operation", "outcome", "detail", "unit", "number"];

// A time that cannot be read goes as it is, for the node to refuse.
const instant = (local) => (local ? new Date(local).toJSON() ?? local : undefined);

const searchOf = (params) => ({
  name: params.file?.trim(), id: params.message?.trim(), node: params.node?.trim(), user: params.user?.trim(), event: params.event,
  since: instant(params.since), until: instant(params.until), newest_first: true,
});

async function exportRecords(search) {
  const lines = [csvLine(columns)];
  let after;
  do {
    const { records, next } = await operations().ask("audit.ls", { ...search, after, limit: 1000 });
    lines.push(...records.map((r) => csvLine(columns.map((name) => r[name]))));
    after = next;
    if (lines.length > maxExported + 1) throw new Refusal(413, `More than ${count(maxExported)} records match. Narrow the search, or use \`postroad audit ls\`.`);
  } while (after);
  save("audit.csv", ["\ufeff", ...lines]); // the mark tells a spreadsheet that it is UTF-8
  return `Exported ${plural(lines.length - 1, "record")}.`;
}

async function verify() {
  const { records, faults, notes } = await operations().change("audit.verify", {});
  const first = (findings, kind) =>
    `has ${plural(findings.length, kind)}, which \`postroad audit verify\` lists. The first, at ${findings[0].node ?? "this node"}: ${findings[0].text}`;
  if (faults?.length) throw new Refusal(409, `The trail ${first(faults, "fault")}`);
  return `The trail is whole, with ${plural(records, "record")}.${notes?.length ? ` It ${first(notes, "note")}` : ""}`;
}

function searchForm(params) {
  const input = (label, name, more) => field(label, h("input", { name, value: params[name], autocapitalize: "none", ...more }));
  const search = (values) => {
    adjust({ ...firstPage, ...values });
    refresh();
  };
  return form({ class: "card filters" }, search,
    input("Name", "file", { placeholder: "sales-*.csv" }), input("Id", "message"), input("Node", "node", { list: "nodes" }), input("User", "user"),
    field("Event", choice({ name: "event" }, { "": "Any", ...Object.fromEntries(events.map((e) => [e, e])) }, params.event)),
    input("From", "since", { type: "datetime-local" }), input("Until", "until", { type: "datetime-local" }),
    h("button", { class: "primary" }, "Search"));
}

export default {
  title: "Audit",
  allowed: (me) => me.audit,
  load({ node, params }, previous) {
    const search = { ...searchOf(params), after: params.after };
    return once(previous, search, () => findRecords(node, search));
  },
  draw: ({ me, params }, found) => [
    heading("Audit", `Who did what at ${me.managed_from === me.node ? "every node" : me.node}, newest first.`,
      action("Verify", [], verify), action("Export as CSV", [], () => exportRecords(searchOf(params)))),
    scopeNote(me),
    searchForm(params),
    card("", null, outcome(found, ({ records, next }) => [
      records.length > 0 ? recordTable(records) : empty("No records", next ? noneSoFar : "None matches."),
      cursorPager(params, next),
    ])),
  ],
};
