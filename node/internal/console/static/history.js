// The recent past of each queue, as this page has seen it. The node itself keeps only counts.

const spanSeconds = 300;

const series = new Map();

export const queueKey = (q) => `${q.kind} ${q.name} ${q.via ?? ""}`;

const seriesKey = (node, q) => `${node} ${queueKey(q)}`;

// record adds a sample of some queues of a node.
export function record(node, queues) {
  const at = performance.now() / 1000;
  for (const [key, samples] of series) {
    if (at - samples.at(-1).at > spanSeconds) series.delete(key);
  }
  for (const q of queues) {
    const samples = samplesOf(node, q).filter((s) => at - s.at <= spanSeconds);
    const last = samples.at(-1);
    if (last && at - last.at < 1) continue;
    const rate = (name) => (last ? Math.max(q[name] - last.queue[name], 0) / (at - last.at) : 0); // a restart sets the counts back
    series.set(seriesKey(node, q), [...samples, { at, queue: q, depth: q.messages, age: q.oldest_age_seconds, in: rate("in"), out: rate("out") }]);
  }
}

export const samplesOf = (node, q) => series.get(seriesKey(node, q)) ?? [];
