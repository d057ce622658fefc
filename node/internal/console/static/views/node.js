// The panel that opens for a node of the map.

import { action } from "../actions.js";
import { h } from "../dom.js";
import { ago, count, duration, milliseconds, plural, speed } from "../format.js";
import { backlogOf, linkTones, peerOf, replicaTones } from "../map/model.js";
import { manages, nodeNamed } from "../page.js";
import { badge, facts, linkButton, muted, prose, stateBadge } from "../parts.js";
import { adjust, changed, link } from "../route.js";
import { problemList } from "./problems.js";

const maxLinks = 30;

function direction(label, d, flowing) {
  const waiting = d.messages > 0 && `${count(d.messages)} waiting, the oldest for ${duration(d.oldest_age_seconds ?? 0)}`;
  return [label, [flowing && speed(d.bytes_per_second), waiting].filter(Boolean).join(" · ")];
}

const canOperate = (me, node) => node.name === me.node || (manages(me) && node.state !== "unreachable");

// A channel is resumed at the end that paused it, which may be out of reach for that very reason.
function resumeButton(me, model, l) {
  const peer = peerOf(l, l.paused_at);
  if (!canOperate(me, model.nodes.get(l.paused_at))) return undefined;
  return action("Resume", [l.paused_at, peer], async () => {
    await nodeNamed(me, l.paused_at).change("channel.resume", { peer });
    return `${l.paused_at} no longer pauses the channel to ${peer}.`;
  });
}

function linkItem(me, model, node, l) {
  const peer = peerOf(l, node.name);
  const [out, back] = l.from === node.name ? [l.forward, l.back] : [l.back, l.forward];
  return h("li", { "data-key": peer },
    h("div", { class: "tags" },
      h("a", { class: "where", href: changed({ node: peer }) }, peer), badge(linkTones[l.state], l.state),
      l.paused_at && `at ${l.paused_at} `, l.since_seconds && `for ${duration(l.since_seconds)}`, l.paused_at && resumeButton(me, model, l)),
    facts([
      direction("Out", out, l.state === "up"),
      direction("In", back, l.state === "up"),
      ["Line", l.transport && `${l.transport.toUpperCase()} · ${milliseconds(l.rtt_seconds ?? 0)} round trip`],
      ["Cause", l.last_error && prose(l.last_error)],
    ]));
}

function about(node) {
  if (node.unasked) return muted("It is connected, but the survey ran out of time before its turn.");
  if (node.state === "up") {
    return facts([
      ["Running for", duration(node.uptime_seconds ?? 0)], ["Version", node.version], ["In its queues", count(node.queued)],
      ["Waiting to move", count(node.waiting)], ["Dead letters", count(node.dead)],
      ["Reported", node.last_seen_seconds && `${ago(node.last_seen_seconds)}, over a metered channel`],
    ]);
  }
  return facts([
    ["Last seen", node.last_seen_seconds ? ago(node.last_seen_seconds) : "not since its neighbours started"],
    ["Behind", node.behind],
    ["Why", node.state === "idle" && "An on-demand channel on the way is at rest, and looking does not wake it."],
  ]);
}

const replicaList = (replicas) => h("section", { class: "replicas" }, h("h4", {}, "Replicas"), facts(replicas.map((r) =>
  [r.replica, [stateBadge(replicaTones, r.role), muted(` ${r.address}`), r.behind > 0 && ` · ${plural(r.behind, "commit")} behind`]])));

const viewsAt = { queues: "Queues", dead: "Dead letters", transfers: "Transfers", topics: "Topics", events: "Events" };

export function nodePanel(me, model, node) {
  const urgency = (l) => backlogOf(l) + (l.state === "down" ? Number.MAX_SAFE_INTEGER / 2 : 0);
  const links = node.links.toSorted((a, b) => urgency(b) - urgency(a));
  const deepest = (node.deepest ?? []).map((q) => [q.name, [count(q.messages), muted(` · oldest ${duration(q.oldest_age_seconds)}`)]]);
  return h("aside", { class: "panel", tabindex: -1, "aria-label": `Node ${node.name}` },
    h("div", { class: "card-head" },
      h("h2", {}, node.name, " ", stateBadge({ up: "ok", unreachable: "bad" }, node.state)),
      h("div", { class: "buttons" },
        node.name !== model.self && linkButton("Trace", link("trace", { at: "", node: node.name })),
        h("button", { onclick: () => adjust({ node: "" }) }, "Close"))),
    h("section", {}, about(node)),
    canOperate(me, node) && h("section", { class: "buttons" },
      Object.entries(viewsAt).map(([view, label]) => linkButton(label, link(view, { at: node.name === me.node ? "" : node.name })))),
    node.replicas && replicaList(node.replicas),
    node.problems.length > 0 && problemList(node.problems, me),
    deepest.length > 0 && h("section", { class: "deepest" }, h("h4", {}, "Deepest queues"), facts(deepest)),
    links.length > 0 && h("section", { class: "channels" }, h("h4", {}, plural(links.length, "link")),
      h("ul", { class: "links" }, links.slice(0, maxLinks).map((l) => linkItem(me, model, node, l))),
      links.length > maxLinks && h("p", { class: "muted" }, `And ${count(links.length - maxLinks)} more.`)));
}
