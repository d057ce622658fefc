// The route to a node, with each hop's time.

import { ask, Refusal } from "../api.js";
import { h } from "../dom.js";
import { milliseconds } from "../format.js";
import { badge, card, empty, form, heading, muted, prose } from "../parts.js";
import { adjust, refresh } from "../route.js";

function result({ node, hops, routes, refusal }) {
  if (refusal) return empty("There is no such route", refusal);
  const path = routes.find((r) => r.node === node)?.path ?? [];
  const failed = hops.at(-1).error && path.indexOf(hops.at(-1).node);
  const unreached = failed >= 0 ? path.slice(failed + 1) : [];
  const slowest = Math.max(...hops.filter((hop) => !hop.error).map((hop) => hop.seconds));
  const outcome = (hop) => (hop.error
    ? h("span", {}, badge("bad", "No answer"), " ", prose(hop.error))
    : h("span", { class: "timing" }, h("progress", { max: slowest, value: hop.seconds, "aria-hidden": "true" }), milliseconds(hop.seconds)));
  return h("ol", { class: "hops" },
    hops.map((hop, i) => h("li", { class: hop.error ? "bad" : "ok" }, h("strong", {}, hop.node), i === 0 ? muted("This node") : outcome(hop))),
    unreached.map((name) => h("li", { class: "idle" }, h("strong", {}, name), muted("Not reached"))));
}

export default {
  title: "Trace",
  // A trace dials idle channels, so it runs once and is not repeated.
  async load({ params: { node } }, previous) {
    if (previous && previous.node === node) return previous;
    const routes = await ask("route.ls");
    try {
      return { node, routes, hops: node && await ask("trace", { node }) };
    } catch (error) {
      if (!(error instanceof Refusal) || error.status === 401) throw error;
      return { node, routes, refusal: error.message };
    }
  },
  draw({ me, params }, traced) {
    const start = ({ node }) => (node.trim() === params.node ? refresh() : adjust({ node: node.trim() }));
    const waiting = params.node ? empty("Tracing…", "") : empty("Name a node", "Each node on the way is asked in turn, and idle channels are dialled.");
    return [
      heading("Trace a route", `The way that a message takes from ${me.node}, with the round trip to each node.`,
        form({ class: "buttons" }, start,
          h("input", { name: "node", list: "nodes", value: params.node, placeholder: "Node", "aria-label": "Node", required: true, autocapitalize: "none" }),
          h("datalist", { id: "nodes" }, traced.routes.map((r) => h("option", { value: r.node }))),
          h("button", { class: "primary" }, "Trace"))),
      card("", null, params.node && traced.node === params.node ? result(traced) : waiting),
    ];
  },
};
