// The route to a node, with each hop's time.

import { once } from "../api.js";
import { h } from "../dom.js";
import { milliseconds } from "../format.js";
import { form, nodePicker } from "../forms.js";
import { badge, card, empty, heading, muted, outcome, prose } from "../parts.js";
import { adjust, refresh } from "../route.js";

const failure = (hop) => h("div", {},
  badge("bad", "No answer"), " ", prose(hop.problem?.what ?? hop.error), hop.problem && h("p", { class: "remedy" }, prose(hop.problem.remedy)));

function result({ hops, path }) {
  const failed = hops.at(-1).error ? path.indexOf(hops.at(-1).node) : -1;
  const unreached = failed >= 0 ? path.slice(failed + 1) : [];
  const slowest = Math.max(...hops.filter((hop) => !hop.error).map((hop) => hop.seconds));
  const timing = (hop) => h("span", { class: "timing" }, h("progress", { max: slowest, value: hop.seconds, "aria-hidden": "true" }), milliseconds(hop.seconds));
  const about = (hop) => (hop.error ? failure(hop) : timing(hop));
  return h("ol", { class: "hops" },
    hops.map((hop, i) => h("li", { class: hop.error ? "bad" : "ok" }, h("strong", {}, hop.node), i === 0 ? muted("The start") : about(hop))),
    unreached.map((name) => h("li", { class: "idle" }, h("strong", {}, name), muted(`Not reached, as it lies behind ${hops.at(-1).node}`))));
}

async function trace(from, node) {
  const [hops, routes] = await Promise.all([from.ask("trace", { node }), from.ask("route.ls")]);
  return { hops, path: routes.find((r) => r.node === node)?.path ?? [] };
}

export default {
  title: "Trace",
  anyNode: true,
  // A trace dials idle channels, so it runs once and is not repeated.
  load: async ({ node, params }, previous) =>
    params.node && { to: params.node, traced: await once(previous?.traced, params.node, () => trace(node, params.node)) },
  draw(page, data) {
    const { params } = page;
    const start = ({ node }) => (node.trim() === params.node ? refresh() : adjust({ node: node.trim() }));
    const waiting = params.node ? empty("Tracing…", "") : empty("Name a node", "Each node on the way is asked in turn, and idle channels are dialled.");
    return [
      heading("Trace a route", `The way that a message takes from ${page.node.name}, with the round trip to each node.`, nodePicker(page),
        form({ class: "buttons" }, start,
          h("input", { name: "node", list: "nodes", value: params.node, placeholder: "To node", "aria-label": "To node", required: true, autocapitalize: "none" }),
          h("button", { class: "primary" }, "Trace"))),
      card("", null, params.node && data?.to === params.node ? outcome(data.traced, result) : waiting),
    ];
  },
};
