// The panel that opens for a node of the map.

import { action } from "../actions.js";
import { change } from "../api.js";
import { h } from "../dom.js";
import { ago, count, duration, milliseconds, plural, speed } from "../format.js";
import { backlogOf, linkTones, peerOf } from "../map/model.js";
import { badge, facts, muted, prose } from "../parts.js";
import { adjust, link } from "../route.js";
import { problemList } from "./problems.js";

const maxLinks = 30;

function direction(label, d, flowing) {
  const waiting = d.messages > 0 && `${count(d.messages)} waiting, the oldest for ${duration(d.oldest_age_seconds ?? 0)}`;
  return [label, [flowing && speed(d.bytes_per_second), waiting].filter(Boolean).join(" · ")];
}

function linkItem(model, node, l, params) {
  const peer = peerOf(l, node.name);
  const [out, back] = l.from === node.name ? [l.forward, l.back] : [l.back, l.forward];
  const ownPeer = [l.from, l.to].includes(model.self) && peerOf(l, model.self);
  const resume = async () => {
    await change("channel.resume", { peer: ownPeer });
    return `${model.self} no longer pauses the channel to ${ownPeer}.`;
  };
  return h("li", { "data-key": peer },
    h("div", { class: "tags" },
      h("a", { class: "where", href: link("network", { ...params, node: peer }) }, peer), badge(linkTones[l.state], l.state),
      l.since_seconds && `for ${duration(l.since_seconds)}`, l.state === "paused" && ownPeer && action("Resume", resume)),
    facts([
      direction("Out", out, l.state === "up"),
      direction("In", back, l.state === "up"),
      ["Line", l.transport && `${l.transport.toUpperCase()} · ${milliseconds(l.rtt_seconds ?? 0)} round trip`],
      ["Cause", l.last_error && prose(l.last_error)],
    ]));
}

function about(node) {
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

export function nodePanel(model, node, params) {
  const urgency = (l) => backlogOf(l) + (l.state === "down" ? Number.MAX_SAFE_INTEGER / 2 : 0);
  const links = node.links.toSorted((a, b) => urgency(b) - urgency(a));
  const deepest = (node.deepest ?? []).map((q) => [q.name, [count(q.messages), muted(` · oldest ${duration(q.oldest_age_seconds)}`)]]);
  return h("aside", { class: "panel", tabindex: -1, "aria-label": `Node ${node.name}` },
    h("div", { class: "card-head" },
      h("h2", {}, node.name, " ", badge({ up: "ok", idle: "idle", unreachable: "bad" }[node.state], node.state)),
      h("div", { class: "buttons" },
        node.name !== model.self && h("a", { class: "button", href: link("trace", { node: node.name }) }, "Trace"),
        h("button", { onclick: () => adjust({ node: "" }) }, "Close"))),
    h("section", {}, about(node)),
    node.problems.length > 0 && problemList(node.problems, model.self),
    deepest.length > 0 && h("section", {}, h("h4", {}, "Deepest queues"), facts(deepest)),
    links.length > 0 && h("section", {}, h("h4", {}, plural(links.length, "link")),
      h("ul", { class: "links" }, links.slice(0, maxLinks).map((l) => linkItem(model, node, l, params))),
      links.length > maxLinks && h("p", { class: "muted" }, `And ${count(links.length - maxLinks)} more.`)));
}
