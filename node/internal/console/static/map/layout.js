// Decides where everything on the map lies. That depends only on the network file and the width, never on the state,
// so nothing moves while an operator watches. The exception is a network too large to draw whole.
//
// A layout has boxes (one for each node, by name), trays, and edges. An edge is a path with the links that it stands for
// and a place for their label. Many leaves of one node are packed into a tray as chips, and share one edge.

import { peerOf } from "./model.js";

const margin = 16;
const card = { w: 148, h: 46, gap: 14 };
const chip = { h: 26, touchH: 44, gap: 4, pad: 6 };
const touchWidth = 760; // of the window; up to it, chips are high enough for a finger
const maxWholeNodes = 400;
const maxFoldedChips = 24;
const summaryHeight = 24;
const maxLooseLeaves = 6;
const maxLooseNodes = 24;
const leastColumnGap = 96;
const indent = 26;
const maxSpareLinks = 20;

// Past maxWholeNodes, a tray is folded: it counts its leaves, and has chips only for those to which interest gives a
// number above 0, the highest first.
export function layOut(model, width, interest) {
  const { size } = model.nodes;
  const hierarchy = ["tree", "star"].includes(model.topology) || model.links.length < size;
  if (!hierarchy && size <= Math.min(Math.floor(width / 70), 12)) return ring(model, width);
  const { roots, spare } = forest(model);
  const all = [...branches(roots)];
  const depth = Math.max(...all.map((b) => b.depth + (b.leaves.length > 0 ? 1 : 0)));
  const fits = width > 600 && (depth + 1) * card.w + depth * leastColumnGap + 2 * margin <= width;
  for (const branch of all) {
    branch.shown = size <= maxWholeNodes ? branch.leaves
      : branch.leaves.filter((leaf) => interest(leaf.node) > 0).sort((a, b) => interest(b.node) - interest(a.node)).slice(0, maxFoldedChips);
  }
  const longest = Math.max(...all.flatMap((b) => b.leaves.map((leaf) => leaf.node.name.length)), 0);
  const layout = { width, boxes: new Map(), trays: [], edges: [], spare, chipWidth: Math.min(longest * 7 + 36, 170) };
  layout.chipHeight = innerWidth <= touchWidth ? chip.touchH : chip.h;
  layout.hidesSpare = spare.length > (fits ? maxSpareLinks : 2);
  layout.height = (fits ? columns(layout, roots, depth) : outline(layout, roots)) - card.gap + margin;
  return layout;
}

function* branches(list) {
  for (const branch of list) {
    yield branch;
    yield* branches(branch.children);
  }
}

// forest spans the network: by parents where the file names them, and otherwise outwards from the best connected node.
function forest(model) {
  const nodes = [...model.nodes.values()];
  const byParents = nodes.some((n) => n.parent);
  const centrality = (n) => n.links.length + (n.name === model.self ? 0.5 : 0);
  const starts = byParents ? nodes.filter((n) => !n.parent) : nodes.toSorted((a, b) => centrality(b) - centrality(a));
  const [roots, placed, spare] = [[], new Set(), new Set(model.links)];
  for (const start of [...starts, ...nodes]) {
    if (placed.has(start)) continue;
    placed.add(start);
    roots.push({ node: start, depth: 0, children: [] });
    const waiting = [roots.at(-1)];
    for (const branch of waiting) {
      for (const link of branch.node.links) {
        const node = model.nodes.get(peerOf(link, branch.node.name));
        if (placed.has(node) || (byParents && node.parent !== branch.node.name)) continue;
        placed.add(node);
        spare.delete(link);
        branch.children.push({ node, link, depth: branch.depth + 1, children: [] });
        waiting.push(branch.children.at(-1));
      }
    }
  }
  for (const branch of branches(roots)) {
    branch.children.sort((a, b) => a.node.rank - b.node.rank);
    const leaves = branch.children.filter((child) => child.children.length === 0);
    branch.leaves = leaves.length > (nodes.length > maxLooseNodes ? 1 : maxLooseLeaves) ? leaves : [];
    if (branch.leaves.length > 0) branch.children = branch.children.filter((child) => child.children.length > 0);
  }
  return { roots, spare: [...spare] };
}

function tray(layout, { leaves, shown }, x, y) {
  const room = layout.width - margin - x - 2 * chip.pad + chip.gap;
  const across = Math.max(Math.floor(room / (layout.chipWidth + chip.gap)), 1);
  const step = Math.max(room / across, layout.chipWidth + chip.gap);
  const row = layout.chipHeight + chip.gap;
  const folded = shown.length < leaves.length;
  const filled = Math.ceil(shown.length / across) * row - chip.gap + (folded ? summaryHeight : 0);
  const h = Math.max(filled + 2 * chip.pad, card.h);
  const top = y + (h - filled) / 2;
  shown.forEach(({ node, link }, i) => layout.boxes.set(node.name, {
    x: x + chip.pad + (i % across) * step, y: top + (folded ? summaryHeight : 0) + Math.floor(i / across) * row,
    w: step - chip.gap, h: layout.chipHeight, uplink: link,
  }));
  const w = (folded ? across : Math.min(across, leaves.length)) * step - chip.gap + 2 * chip.pad;
  layout.trays.push({ x, y, w, h, top, folded: folded && leaves.map((leaf) => leaf.node) });
  return layout.trays.at(-1);
}

const middle = (box) => box.y + box.h / 2;

// columns draws the tree from left to right, and returns where it ends.
function columns(layout, roots, depth) {
  const packed = [...branches(roots)].some((b) => b.leaves.length > 0);
  const free = layout.width - 2 * margin - (depth + 1) * card.w;
  const gap = Math.min(free / Math.max(depth, 1), packed ? 124 : 240);
  const left = packed ? margin : margin + (free - depth * gap) / 2;
  let y = margin;
  const place = (branch) => {
    const x = left + branch.depth * (card.w + gap);
    const ends = branch.children.map((child) => ({ box: place(child), links: [child.link] }));
    if (branch.leaves.length > 0) {
      ends.push({ box: tray(layout, branch, x + card.w + gap, y), links: branch.leaves.map((leaf) => leaf.link) });
      y += ends.at(-1).box.h + card.gap;
    }
    // A parent stays near the top of a tall branch, where it is on the screen.
    const first = ends.length > 0 ? middle(ends[0].box) : y + card.h / 2;
    const centre = ends.length > 0 ? Math.min((first + middle(ends.at(-1).box)) / 2, first + 240) : first;
    const box = { x, y: centre - card.h / 2, w: card.w, h: card.h };
    if (ends.length === 0) y += card.h + card.gap;
    for (const end of ends) {
      const [from, to] = [x + card.w, middle(end.box)];
      const [bend, turn] = [from + Math.min(gap / 6, 30), Math.sign(to - centre) * Math.min(Math.abs(to - centre) / 2, 8)];
      const r = Math.abs(turn);
      layout.edges.push({
        links: end.links, x: (bend + end.box.x) / 2, y: to,
        path: `M${from} ${centre}H${bend - r}q${r} 0 ${r} ${turn}V${to - turn}q0 ${turn} ${r} ${turn}H${end.box.x}`,
      });
    }
    layout.boxes.set(branch.node.name, box);
    return box;
  };
  roots.forEach(place);
  return y;
}

// outline gives each node a row, indented under its parent, for a tree that is too deep for the width.
function outline(layout, roots) {
  let y = margin;
  const elbow = (from, to, at) => `M${from.x + indent / 2} ${from.y + from.h}V${at - 6}q0 6 6 6H${to.x}`;
  const place = (branch) => {
    const box = { x: margin + branch.depth * indent, y, w: card.w, h: card.h };
    layout.boxes.set(branch.node.name, box);
    layout.width = Math.max(layout.width, box.x + card.w + 120);
    y += card.h + card.gap;
    if (branch.leaves.length > 0) {
      const packed = tray(layout, branch, box.x + indent, y);
      layout.edges.push({ links: branch.leaves.map((leaf) => leaf.link), path: elbow(box, packed, y + card.h / 2) });
      y += packed.h + card.gap;
    }
    for (const child of branch.children) {
      const end = place(child);
      layout.edges.push({ links: [child.link], path: elbow(box, end, middle(end)), x: end.x + end.w + 56, y: middle(end) });
    }
    return box;
  };
  roots.forEach(place);
  return y;
}

// between returns the edge of a link that is drawn from one box to the other, bowed by so much.
export function between(layout, link, bow) {
  const [a, b] = [link.from, link.to].map((name) => layout.boxes.get(name)).map((box) => ({ x: box.x + box.w / 2, y: middle(box) }));
  const pull = { x: (a.x + b.x) / 2 + (a.y === b.y ? 0 : bow), y: (a.y + b.y) / 2 + (a.y === b.y ? bow / 3 : 0) };
  // Off the middle, so that the labels of links that cross there do not cover each other.
  const t = bow ? 0.5 : 0.43;
  const at = (axis) => (1 - t) ** 2 * a[axis] + 2 * t * (1 - t) * pull[axis] + t ** 2 * b[axis];
  return { links: [link], path: `M${a.x} ${a.y}Q${pull.x} ${pull.y} ${b.x} ${b.y}`, x: at("x"), y: at("y") };
}

function ring(model, width) {
  const { size } = model.nodes;
  const rx = Math.min((width - card.w) / 2 - margin, 130 + size * 32);
  const ry = Math.max(size * 26, 130);
  const boxes = new Map([...model.nodes.keys()].map((name, i) => {
    const angle = (2 * Math.PI * i) / size;
    return [name, { x: (width - card.w) / 2 + rx * Math.sin(angle), y: margin + ry * (1 - Math.cos(angle)), w: card.w, h: card.h }];
  }));
  const height = Math.max(...[...boxes.values()].map((box) => box.y)) + card.h + margin;
  const layout = { width, height, boxes, trays: [], spare: [], crowded: model.links.length > 10 };
  layout.edges = model.links.map((link) => between(layout, link, 0));
  return layout;
}
