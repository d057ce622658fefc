// The latest of sys.events.

import { ask } from "../api.js";
import { time } from "../format.js";
import { badge, card, empty, filterBox, heading, matches, muted, prose, table } from "../parts.js";

const tones = { channel_up: "ok", reloaded: "idle", purged: "idle", expired: "idle", channel_down: "bad", damage: "bad", unit_failed: "bad" };

export default {
  title: "Events",
  load: () => ask("event.ls"),
  draw({ me, params }, events) {
    const kind = (e) => e.event.replaceAll("_", " ");
    const rows = events.filter((e) => matches(params, e.text, e.event, kind(e)));
    return [
      heading("Events", `What has happened at ${me.node}, newest first.`, filterBox("Find an event", params)),
      card("", null, rows.length === 0 ? empty("No events", "Channels going up and down, dead letters and reloads appear here.") : table(rows, (e) => e.time, [
        { title: "Time", class: "tight", cell: (e) => muted(time(e.time)) },
        { title: "Event", class: "tight", cell: (e) => badge(Object.hasOwn(tones, e.event) ? tones[e.event] : "warn", kind(e)) },
        { title: "What happened", class: "text", cell: (e) => prose(e.text) },
      ])),
    ];
  },
};
