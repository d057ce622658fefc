// Draws the map. What is well is quiet, so that trouble is the only colour.

import { h, svg } from "../dom.js";
import { ago, count, shortCount, speed, sum } from "../format.js";
import { changed, redraw } from "../route.js";
import { between, layOut } from "./layout.js";
import { backlogOf, rateOf, replicaTones } from "./model.js";

// An edge is busy from so many bytes a second. The survey's own traffic is allowed for, with a share for each link.
const busyBytes = 8192;
const surveyBytes = 512;

// Each tone has its own shape, for those who cannot tell the colours apart.
const marks = {
  ok: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0",
  idle: "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
  warn: "M0 -5L5.5 4.5H-5.5Z",
  bad: "M-3.5 -3.5L3.5 3.5M3.5 -3.5L-3.5 3.5",
  unknown: "M-4 0H4",
};

const mark = (tone, x, y) => svg("path", { class: `mark ${tone}`, d: marks[tone], transform: `translate(${x} ${y})` });

const ruler = document.createElement("canvas").getContext("2d");
const fontFamily = getComputedStyle(document.body).fontFamily;

// fit shortens a name in the middle, since the names in one network tend to differ at their ends.
function fit(text, room, font) {
  ruler.font = `${font} ${fontFamily}`;
  const letters = [...text];
  let shown = text;
  for (let keep = letters.length - 1; keep > 1 && ruler.measureText(shown).width > room; keep--) {
    shown = `${letters.slice(0, Math.ceil(keep / 2)).join("")}…${letters.slice(-Math.floor(keep / 2)).join("")}`;
  }
  return shown;
}

function caption(node) {
  const seen = node.last_seen_seconds && `seen ${ago(node.last_seen_seconds)}`;
  if (node.state === "idle") return seen ? `idle, ${seen}` : "idle";
  if (node.state === "awaited") return "not connected yet";
  if (node.state !== "up") return seen ? `last ${seen}` : "not seen yet";
  if (node.waiting > 0 && node.tone !== "ok") return `${shortCount(node.waiting)} waiting`;
  if (node.dead > 0) return `${shortCount(node.dead)} dead letter${node.dead > 1 ? "s" : ""}`;
  return node.queued > 0 ? `${shortCount(node.queued)} queued` : "up";
}

// Each replica is a small square on the node's lower edge. The leader's is filled.
const drawReplicas = (replicas, box) => replicas.map((r, i) => svg("rect", {
  class: `replica ${replicaTones[r.role]} ${r.role}`, x: box.w - 6 - (replicas.length - i) * 11, y: box.h - 5, width: 8, height: 8, rx: 2,
}));

function drawNode(node, box, model, { chosen, matches }) {
  const chip = Boolean(box.uplink);
  const waiting = chip && backlogOf(box.uplink) > 0 && shortCount(backlogOf(box.uplink));
  const replicas = node.replicas ?? [];
  const label = `${node.name}: ${[...new Set([node.state, caption(node)]), ...replicas.map((r) => `replica ${r.replica} ${r.role}`)].join(", ")}`;
  const classes = ["node", node.tone, chip && "chip", chosen === node.name && "chosen", matches && !matches.has(node.name) && "faded"];
  const here = node.name === model.self && !chip;
  return svg("a", {
    class: classes.filter(Boolean).join(" "), href: changed({ node: node.name }), "data-key": node.name,
    "aria-label": label, transform: `translate(${box.x} ${box.y})`,
  },
  svg("title", {}, label),
  svg("rect", { width: box.w, height: box.h, rx: chip ? 6 : 9 }),
  chip
    ? [mark(node.tone, 13, box.h / 2), svg("text", { x: 24, y: box.h / 2 + 4 }, fit(node.name, box.w - 28, "12px"))]
    : [
      mark(node.tone, 17, 23),
      svg("text", { class: "name", x: 31, y: 20 }, fit(node.name, box.w - (here ? 68 : 38), "600 13px")),
      svg("text", { class: "caption", x: 31, y: 35 }, caption(node)),
      here && svg("text", { class: "here", x: box.w - 9, y: 19 }, "here"),
    ],
  svg("g", {}, drawReplicas(replicas, box)),
  waiting && svg("g", { class: "tally", transform: `translate(${box.w - 3} -4)` },
    svg("rect", { x: -(waiting.length * 6 + 8), width: waiting.length * 6 + 8, height: 13, rx: 6.5 }), svg("text", { x: -4, y: 10 }, waiting)));
}

// The edge to a tray is in the best state of its links: the chips show the exceptions.
function describe(edge, crowded) {
  const state = ["up", "idle", "paused", "down", "unknown"].find((s) => edge.links.some((l) => l.state === s));
  const [backlog, rate] = [sum(edge.links, backlogOf), sum(edge.links, rateOf)];
  const busy = rate >= busyBytes + surveyBytes * edge.links.length;
  const lines = [state === "up" ? speed(rate) : state, backlog > 0 && `${backlog < 1e5 ? count(backlog) : shortCount(backlog)} waiting`];
  const worthSaying = edge.x !== undefined && state !== "unknown" && (!crowded || busy || backlog > 0 || state === "paused");
  return { ...edge, state, classes: `${state}${busy ? " busy" : ""}`, lines: worthSaying ? lines.filter(Boolean) : [] };
}

const edgeKey = (edge) => `${edge.links[0].from} ${edge.links[0].to}`;

function drawLabel(edge) {
  const [width, height] = [Math.max(...edge.lines.map((line) => line.length)) * 6.2 + 14, edge.lines.length * 13 + 7];
  return svg("g", { class: `label ${edge.classes}`, transform: `translate(${edge.x} ${edge.y - height / 2})`, "data-key": edgeKey(edge) },
    svg("rect", { x: -width / 2, width, height, rx: 8 }), edge.lines.map((line, i) => svg("text", { y: 14 + i * 13 }, line)));
}

// Where the links outside the tree are too many, only the chosen node's are drawn, and those that hold messages up.
function spareEdges(layout, chosen) {
  const wanted = (l) => !layout.hidesSpare || l.from === chosen || l.to === chosen || (l.state !== "up" && backlogOf(l) > 0);
  const drawn = (l) => layout.boxes.has(l.from) && layout.boxes.has(l.to);
  return layout.spare.filter((l) => wanted(l) && drawn(l)).map((l) => describe(between(layout, l, -190), true));
}

const meanings = { bad: "unreachable", warn: "needs attention", unknown: "cut off", idle: "idle", ok: "up" };

function drawTray(t) {
  const byTone = Map.groupBy(t.folded || [], (node) => node.tone);
  const counts = Object.keys(meanings).filter((tone) => byTone.has(tone)).map((tone) => `${count(byTone.get(tone).length)} ${meanings[tone]}`);
  return [
    svg("rect", { class: "tray", x: t.x, y: t.y, width: t.w, height: t.h, rx: 10 }),
    t.folded && svg("text", { class: "folded", x: t.x + 12, y: t.top + 14 }, fit(counts.join(", "), t.w - 20, "12px")),
  ];
}

function legend(layout, model) {
  return h("div", { class: "legend" },
    Object.entries(meanings).map(([tone, meaning]) =>
      h("span", {}, svg("svg", { width: 14, height: 14, "aria-hidden": "true" }, mark(tone, 7, 7)), meaning)),
    [...model.nodes.values()].some((n) => n.replicas) && h("span", {}, "Small squares are replicas, and the filled one leads."),
    layout.trays.some((t) => t.folded) && h("span", {}, "Trays show only trouble and what is searched for."),
    layout.hidesSpare && h("span", {}, `Choose a node to see its share of ${count(layout.spare.length)} more links.`));
}

const urgency = { bad: 2, warn: 1 };

// networkMap takes the name of the chosen node, and the set of names that match a search if there is one.
export function networkMap(model, focus) {
  // The width is known only once the frame is on the page, and changes with what lies beside it.
  const measure = () => document.querySelector(".map")?.clientWidth;
  const width = measure();
  queueMicrotask(() => measure() && measure() !== width && redraw());
  if (!width) return h("div", { class: "map" });

  const interest = ({ name, tone }) => (name === focus.chosen ? 8 : 0) + (focus.matches && focus.matches.has(name) ? 4 : 0) + (urgency[tone] ?? 0);
  const layout = layOut(model, width, interest);
  const order = ["unknown", "idle", "up", "paused", "down"]; // trouble is drawn on top
  const edges = [...layout.edges.map((edge) => describe(edge, layout.crowded)), ...spareEdges(layout, focus.chosen)]
    .sort((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
  const boxes = [...layout.boxes].sort(([, a], [, b]) => a.y - b.y || a.x - b.x);
  return [
    h("div", { class: "map" }, svg("svg", { width: layout.width, height: layout.height, role: "group", "aria-label": "Map of the network" },
      svg("g", {}, layout.trays.map(drawTray)),
      svg("g", {}, edges.map((edge) => svg("path", { class: `edge ${edge.classes}`, d: edge.path, "data-key": edgeKey(edge) }))),
      svg("g", {}, boxes.map(([name, box]) => drawNode(model.nodes.get(name), box, model, focus))),
      svg("g", {}, edges.filter((edge) => edge.lines.length > 0).map(drawLabel)))),
    legend(layout, model),
  ];
}
