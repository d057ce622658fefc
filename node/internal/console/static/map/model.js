// A survey, indexed for drawing.

export const linkTones = { up: "ok", down: "bad", paused: "warn", idle: "idle", unknown: "idle" };

export const peerOf = (link, name) => (link.from === name ? link.to : link.from);

export const backlogOf = (link) => link.forward.messages + link.back.messages;

export const rateOf = (link) => link.forward.bytes_per_second + link.back.bytes_per_second;

export const replicaTones = { leader: "ok", follower: "ok", learner: "warn", down: "bad" };

// For so long after its start, the console's node blames no other that it has not met yet.
const startSeconds = 30;

// A node behind another that is lost is only "unknown", so that the cause stands out from its effects.
function toneOf(node) {
  if (node.state === "unreachable") return node.behind ? "unknown" : "bad";
  if (node.state !== "up") return "idle";
  return node.problems.length > 0 || node.replicas?.some((r) => r.role === "down") ? "warn" : "ok";
}

function markAwaited(nodes, self) {
  if (!(self.uptime_seconds < startSeconds)) return;
  for (const node of nodes.values()) {
    const first = nodes.get(node.behind) ?? node;
    const nextToSelf = first.links.some((l) => peerOf(l, first.name) === self.name && l.state === "down");
    if (node.state === "unreachable" && nextToSelf && !first.last_seen_seconds) node.state = "awaited";
  }
}

const byName = new Intl.Collator("en", { numeric: true });

export function modelOf(survey) {
  const sorted = survey.nodes.toSorted((a, b) => byName.compare(a.name, b.name));
  const nodes = new Map(sorted.map((n, rank) => [n.name, { ...n, rank, links: [], problems: [] }]));
  for (const link of survey.links) {
    nodes.get(link.from).links.push(link);
    nodes.get(link.to).links.push(link);
  }
  markAwaited(nodes, nodes.get(survey.node));
  const problems = survey.problems.filter((p) => nodes.get(p.peer)?.state !== "awaited");
  for (const problem of problems) nodes.get(problem.node).problems.push(problem);
  for (const node of nodes.values()) node.tone = toneOf(node);
  return { self: survey.node, network: survey.network, topology: survey.topology, hasRates: survey.rate_seconds > 0, nodes, links: survey.links, problems };
}

// matching returns the names that hold a text, with the one that is that text first.
export function matching(model, text) {
  const part = text.toLowerCase();
  const names = [...model.nodes.keys()].filter((name) => name.toLowerCase().includes(part));
  return names.sort((a, b) => (b.length === part.length) - (a.length === part.length));
}
