// What is in sys.events, at one node or at all.

import { askEach, once, Refusal } from "../api.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { nodePicker, searchBox, searchText } from "../forms.js";
import { everywhere, manages } from "../page.js";
import { cursorPager, pageRows } from "../paging.js";
import { card, empty, heading, muted, outcome, prose, stateBadge, table } from "../parts.js";
import { refresh } from "../route.js";
import { absentNote, reporting } from "./absent.js";

const nodesAtOnce = 64;

const tones = {
  channel_up: "ok", revision_applied: "ok", late_received: "ok", resumed: "ok", started: "idle", reloaded: "idle", purged: "idle", expired: "idle",
  moved: "idle", backup: "idle", channel_down: "bad", damage: "bad", unit_failed: "bad", revision_refused: "bad",
};

// One more than a page is asked for, and the next page begins at its time.
const searchOf = (params) => ({ text: searchText(params), until: params.after, limit: pageRows + 1 });

// A Date would drop the digits past the millisecond.
const sortable = (e) => e.time.replace(/(?:\.(\d+))?(Z|[+-]\d\d:\d\d)$/, (_, fraction = "", zone) => `${zone} ${fraction.padEnd(9, "0")}`)
  .replace(/^\S+/, (seconds) => new Date(seconds).toISOString());

// gather asks only the nodes that are connected. Each batch is asked only for what can still get onto the page.
async function gather({ me, node, signal }, search) {
  if (!manages(me)) throw new Refusal(403, "Other nodes tell their events only to a named admin at the node that `managed_from` names.");
  const { answered, absent } = reporting(await node.ask("survey"));
  let events = [];
  for (let i = 0; i < answered.length; i += nodesAtOnce) {
    const names = answered.slice(i, i + nodesAtOnce).map((n) => n.name);
    const answers = await askEach(names, "event.ls", { ...search, since: events[pageRows]?.time }, signal);
    absent.push(...answers.filter((a) => a.error).map((a) => a.node));
    events = [...events, ...answers.flatMap((a) => a.result ?? [])]
      .map((e) => [sortable(e), e]).sort(([a], [b]) => (a < b) - (a > b)).slice(0, search.limit).map(([, e]) => e);
  }
  return { events, absent };
}

function eventList({ params }, { events, absent = [] }) {
  return [
    events.length === 0
      ? empty("No events", params.q ? "None has that text." : "Channels going up and down, dead letters and reloads appear here.")
      : table(events.slice(0, pageRows), (e) => `${e.node} ${e.time}`, [
        { title: "Time", class: "tight", cell: (e) => muted(time(e.time)) },
        { title: "Node", class: "tight", cell: (e) => e.node },
        { title: "Event", class: "tight", cell: (e) => stateBadge(tones, e.event, "warn") },
        { title: "What happened", class: "text", cell: (e) => prose(e.text) },
      ]),
    cursorPager(params, events[pageRows]?.time), absentNote(absent),
  ];
}

export default {
  title: "Events",
  anyNode: true,
  // Asking every node is costly, so that is not repeated.
  async load(page, previous) {
    const search = searchOf(page.params);
    if (page.params.at === everywhere) return once(previous, search, () => gather(page, search));
    return { value: { events: await page.node.ask("event.ls", search) } };
  },
  draw(page, found) {
    const all = page.params.at === everywhere;
    return [
      heading("Events", `What has happened at ${all ? "every node" : page.node.name}, newest first.`,
        nodePicker(page, { whole: manages(page.me) }), all && h("button", { onclick: refresh }, "Look again"), searchBox("Find an event", page.params)),
      card("", null, outcome(found, (value) => eventList(page, value))),
    ];
  },
};
