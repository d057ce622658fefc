// The first screen: what needs attention, and the map.

import { h } from "../dom.js";
import { count, plural, speed, sum } from "../format.js";
import { searchBox, searchText } from "../forms.js";
import { networkMap } from "../map/map.js";
import { backlogOf, matching, modelOf, rateOf } from "../map/model.js";
import { everywhere } from "../page.js";
import { offsetPager, slice } from "../paging.js";
import { card } from "../parts.js";
import { adjust, changed, link } from "../route.js";
import { nodePanel } from "./node.js";
import { problemList } from "./problems.js";

// A larger network has the whole width for its map, with fewer problems above it.
const maxNodesBeside = 24;

function verdict({ nodes, problems, self }) {
  const inState = (state) => [...nodes.values()].filter((n) => n.state === state);
  const [lost, awaited] = [inState("unreachable"), inState("awaited")];
  // Of the nodes that cannot be seen, the first on each way is the one to look at.
  const causes = lost.filter((n) => !n.behind);
  const behind = lost.length > causes.length ? `, with ${plural(lost.length - causes.length, "node")} cut off` : "";
  const paused = causes.every((n) => n.links.some((l) => l.state === "paused")) ? " behind a paused channel" : "";
  const stuck = new Set(problems.filter((p) => p.blocked).map((p) => p.node));
  const some = (names) => (names.length > 2 ? plural(names.length, "node") : names.join(" and "));
  const findings = [
    causes.length > 0 && `${some(causes.map((n) => n.name))} ${causes.length === 1 ? "is" : "are"} unreachable${paused}${behind}`,
    stuck.size > 0 && `${causes.length > 0 ? "messages" : "Messages"} are held up at ${some([...stuck])}`,
  ].filter(Boolean);
  if (findings.length > 0) return { tone: "bad", text: findings.join(", and ") };
  if (awaited.length > 0) return { tone: "warn", text: `${self} has just started, and waits for ${plural(awaited.length, "node")} to connect` };
  if (problems.length > 0) return { tone: "warn", text: `Nothing is held up, with ${plural(problems.length, "thing")} to look at` };
  return { tone: "ok", text: "Nothing needs attention" };
}

function overview(model) {
  const { tone, text } = verdict(model);
  const nodes = [...model.nodes.values()];
  const inState = (state) => nodes.filter((n) => n.state === state).length;
  const figure = (value, label) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("div", { class: "heading" },
    h("div", { class: `verdict ${tone}` }, h("h1", { "aria-live": "polite" }, text),
      h("p", {}, `Network ${model.network}, seen from ${model.self}`)),
    h("dl", { class: "figures" },
      figure(`${count(inState("up"))} of ${count(nodes.length)}`, inState("idle") ? `nodes up, ${count(inState("idle"))} idle` : "nodes up"),
      figure(count(sum(model.links, backlogOf)), "waiting to move"),
      figure(h("a", { href: link("dead", { at: everywhere }) }, count(sum(nodes, (n) => n.dead))), "dead letters"),
      figure(model.hasRates ? speed(sum(model.links, rateOf)) : "–", "on all links")));
}

function attention({ me, params }, problems, room) {
  const more = problems.length > room &&
    h("button", { class: "quiet", onclick: () => adjust({ all: params.all ? "" : "1" }) }, params.all ? "Show fewer" : `Show all ${count(problems.length)}`);
  const where = (p) => h("a", { class: "where", href: changed({ node: p.node }) }, p.node);
  return problems.length > 0 && card("Needs attention", more,
    problemList(params.all ? slice(problems, params) : problems.slice(0, room), me, where), params.all && offsetPager(params, problems.length));
}

// Enter opens the best match.
function finder(params, matches) {
  const note = searchText(params) && (matches.length === 0 ? "No match" : `${count(matches.length)} ${matches.length === 1 ? "match" : "matches"}`);
  return searchBox("Find a node", params, { note, submit: () => matches.length > 0 && adjust({ node: matches[0] }) });
}

let chosen;

// The focus goes into the panel when it opens, and back to its node when it closes.
function follow(name) {
  const previous = chosen;
  if (name === previous) return;
  chosen = name;
  const onMap = () => document.querySelector(`.node[data-key="${CSS.escape(name ?? previous)}"]`);
  requestAnimationFrame(() => {
    (name ? document.querySelector(".panel") : onMap())?.focus({ preventScroll: true });
    onMap()?.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}

export default {
  title: "Network",
  load: async ({ node }) => modelOf(await node.ask("survey")),
  summary: (model) => verdict(model).text,
  draw(page, model) {
    const { params } = page;
    const matches = matching(model, searchText(params));
    follow(params.node);
    const beside = model.problems.length > 0 && model.nodes.size <= maxNodesBeside && !params.node;
    return [
      overview(model),
      h("div", { class: beside ? "columns beside" : "columns" },
        attention(page, model.problems, beside ? 4 : 3),
        card("Map", finder(params, matches), networkMap(model, { chosen: params.node, matches: searchText(params) && new Set(matches) }))),
      model.nodes.has(params.node) && nodePanel(page.me, model, model.nodes.get(params.node)),
    ];
  },
};
