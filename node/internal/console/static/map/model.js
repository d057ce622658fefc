// A survey, indexed for drawing.

export const linkTones = { up: "ok", down: "bad", paused: "warn", idle: "idle", unknown: "idle" };

export const peerOf = (link, name) => (link.from === name ? link.to : link.from);

export const backlogOf = (link) => link.forward.messages + link.back.messages;

export const rateOf = (link) => link.forward.bytes_per_second + link.back.bytes_per_second;

// A node behind another that is lost is only "unknown", so that the cause stands out from its effects.
function toneOf(node) {
  if (node.state === "unreachable") return node.behind ? "unknown" : "bad";
  if (node.state === "idle") return "idle";
  return node.problems.length > 0 ? "warn" : "ok";
}

export function modelOf(survey) {
  const byName = new Intl.Collator("en", { numeric: true });
  const sorted = survey.nodes.toSorted((a, b) => byName.compare(a.name, b.name));
  const nodes = new Map(sorted.map((n, rank) => [n.name, { ...n, rank, links: [], problems: [] }]));
  for (const link of survey.links) {
    nodes.get(link.from).links.push(link);
    nodes.get(link.to).links.push(link);
  }
  for (const problem of survey.problems) nodes.get(problem.node).problems.push(problem);
  for (const node of nodes.values()) node.tone = toneOf(node);
  return { self: survey.node, topology: survey.topology, nodes, links: survey.links };
}
