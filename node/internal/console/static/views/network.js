// The first screen: what needs attention, and the map.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { count, plural, speed, sum } from "../format.js";
import { networkMap } from "../map/map.js";
import { backlogOf, modelOf, rateOf } from "../map/model.js";
import { card, filterBox } from "../parts.js";
import { adjust, link } from "../route.js";
import { nodePanel } from "./node.js";
import { problemList } from "./problems.js";

// A larger network has the whole width for its map, with fewer problems above it.
const maxNodesBeside = 24;

function verdict(survey) {
  const lost = survey.nodes.filter((n) => n.state === "unreachable");
  const stuck = new Set(survey.problems.filter((p) => p.blocked).map((p) => p.node));
  const where = stuck.size > 2 ? plural(stuck.size, "node") : [...stuck].join(" and ");
  const findings = [
    lost.length > 0 && (lost.length === 1 ? `${lost[0].name} is unreachable` : `${count(lost.length)} nodes are unreachable`),
    stuck.size > 0 && `${lost.length > 0 ? "messages" : "Messages"} are held up at ${where}`,
  ].filter(Boolean);
  if (findings.length > 0) return { tone: "bad", text: findings.join(", and ") };
  if (survey.problems.length > 0) return { tone: "warn", text: `Nothing is held up, with ${plural(survey.problems.length, "thing")} to look at` };
  return { tone: "ok", text: "Nothing needs attention" };
}

function overview(survey) {
  const { tone, text } = verdict(survey);
  const inState = (list, state) => list.filter((item) => item.state === state).length;
  const idle = inState(survey.nodes, "idle");
  const figure = (value, label) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("div", { class: "heading" },
    h("div", { class: `verdict ${tone}` }, h("h1", { "aria-live": "polite" }, text),
      h("p", {}, `Network ${survey.network}, seen from ${survey.node}`)),
    h("dl", { class: "figures" },
      figure(`${count(inState(survey.nodes, "up"))} of ${count(survey.nodes.length)}`, idle ? `nodes up, ${count(idle)} idle` : "nodes up"),
      figure(count(sum(survey.links, backlogOf)), "waiting to move"),
      figure(count(sum(survey.nodes, (n) => n.dead)), "dead letters"),
      figure(survey.rate_seconds ? speed(sum(survey.links, rateOf)) : "–", "on all links")));
}

function attention({ problems, node }, params, room) {
  const listed = params.all ? problems : problems.slice(0, room);
  const more = problems.length > room &&
    h("button", { class: "quiet", onclick: () => adjust({ all: params.all ? "" : "1" }) }, params.all ? "Show fewer" : `Show all ${problems.length}`);
  const where = (p) => h("a", { class: "where", href: link("network", { ...params, node: p.node }) }, p.node);
  return problems.length > 0 && card("Needs attention", more, problemList(listed, node, where));
}

let chosen;

// The focus goes into the panel when it opens, and back to its node when it closes.
function moveFocus(name) {
  const previous = chosen;
  if (name === previous) return;
  chosen = name;
  const target = () => (name ? ".panel" : `.node[data-key="${CSS.escape(previous)}"]`);
  queueMicrotask(() => document.querySelector(target())?.focus({ preventScroll: true }));
}

export default {
  title: "Network",
  load: () => ask("survey"),
  summary: (survey) => verdict(survey).text,
  draw({ params }, survey) {
    const model = modelOf(survey);
    moveFocus(params.node);
    const beside = survey.problems.length > 0 && survey.nodes.length <= maxNodesBeside;
    return [
      overview(survey),
      h("div", { class: beside ? "columns beside" : "columns", "data-key": "columns" },
        attention(survey, params, beside ? 4 : 3),
        card("Map", filterBox("Find a node", params), networkMap(model, params))),
      model.nodes.has(params.node) && nodePanel(model, model.nodes.get(params.node), params),
    ];
  },
};
