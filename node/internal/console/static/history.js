// The recent past of each queue, as this page has seen it. The node itself keeps only counts.

export const spanSeconds = 300;

let series = new Map();
let lastUptime = 0;

export const queueKey = (q) => `${q.kind} ${q.name} ${q.via ?? ""}`;

// record adds a sample of each queue. Counts begin again when the node does, and so does the history.
export function record(queues, uptime = 0) {
  const at = performance.now() / 1000;
  const known = uptime < lastUptime ? new Map() : series;
  lastUptime = uptime;
  series = new Map(queues.map((q) => {
    const samples = (known.get(queueKey(q)) ?? []).filter((s) => at - s.at <= spanSeconds);
    const last = samples.at(-1);
    if (last && at - last.at < 1) return [queueKey(q), samples];
    const rate = (name) => (last ? Math.max(q[name] - last.queue[name], 0) / (at - last.at) : 0);
    return [queueKey(q), [...samples, { at, queue: q, depth: q.messages, age: q.oldest_age_seconds, in: rate("in"), out: rate("out") }]];
  }));
}

export const samplesOf = (q) => series.get(queueKey(q)) ?? [];
