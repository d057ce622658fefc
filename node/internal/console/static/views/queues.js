// The node's queues, and one queue with its charts and messages.

import { action } from "../actions.js";
import { ask, change, get, messagesPath, Refusal } from "../api.js";
import { chart, sparkline } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, perSecond, plural, size } from "../format.js";
import { queueKey, samplesOf } from "../history.js";
import { badge, card, empty, filterBox, form, heading, matches, muted, prose, table } from "../parts.js";
import { adjust, link, refresh } from "../route.js";
import { messageList, pageSize } from "./messages.js";

const selectors = { id: "Id", key: "Key", name: "Name", correlation_id: "Correlation id" };

const holds = (q) => q.kind === "local" || q.kind === "send";

function role(q) {
  if (q.kind === "send") return `Send queue, through ${q.via}`;
  if (q.kind === "remote") return `Remote queue for ${q.to}`;
  return q.kind === "cluster" ? "Cluster" : `Local queue, ${plural(q.consumers, "consumer")}`;
}

function state(q) {
  if (q.paused) return badge("warn", "Paused");
  return q.blocked && [badge("bad", "Held up"), " ", muted(prose(q.blocked))];
}

function order(q) {
  if (q.blocked || q.paused) return 0;
  if (!holds(q)) return 3;
  return q.name.startsWith("sys.") ? 2 : 1;
}

function list({ me, status, params }) {
  const rows = status.queues.filter((q) => matches(params, q.name)).sort((a, b) => order(a) - order(b));
  const latest = (q, name) => holds(q) && perSecond(samplesOf(q).at(-1)?.[name] ?? 0);
  const name = (q) => (holds(q) ? h("a", { href: link("queues", { name: q.name, via: q.via }) }, q.name) : h("strong", {}, q.name));
  return [
    heading("Queues", `What ${me.node} holds, for its own consumers and for other nodes.`, filterBox("Find a queue", params)),
    card("", null, rows.length === 0 ? empty("No queues", "None matches, or your login may use none.") : table(rows, queueKey, [
      { title: "Queue", class: "lead", cell: (q) => [name(q), h("small", {}, role(q))] },
      { title: "Depth", class: "number", cell: (q) => holds(q) && count(q.messages) },
      { title: "", class: "spark", cell: (q) => sparkline(samplesOf(q), ["depth"]) },
      { title: "Oldest", class: "number", cell: (q) => q.messages > 0 && duration(q.oldest_age_seconds) },
      { title: "In", class: "number", cell: (q) => latest(q, "in") },
      { title: "Out", class: "number", cell: (q) => latest(q, "out") },
      { title: "", class: "spark", cell: (q) => sparkline(samplesOf(q), ["in", "out"]) },
      { title: "State", class: "text", cell: state },
    ])),
  ];
}

function toggle(q) {
  const run = (verb, done) => async () => {
    await change(`queue.${verb}`, { queue: q.name });
    return `${done} ${q.name}.`;
  };
  if (q.paused) return action("Resume", run("resume", "Resumed"), { primary: true });
  return action("Pause", run("pause", "Paused"), { confirm: { question: `Pause ${q.name}?`, detail: "It takes messages, and lets none go until it is resumed." } });
}

function browser(params, found) {
  const options = Object.entries(selectors).map(([value, label]) => h("option", { value, selected: value === params.by }, label));
  const search = (values) => {
    adjust(values);
    refresh();
  };
  const tools = form({ class: "buttons" }, search,
    h("select", { name: "by", "aria-label": "Field to match" }, options),
    h("input", { type: "search", name: "match", value: params.match, placeholder: "Exact value", "aria-label": "Value to match" }),
    h("button", {}, "Look again"));
  if (found?.query !== queryOf(params)) return card("Messages", tools, empty("Looking…", ""));
  if (found.refusal) return card("Messages", tools, empty("These messages cannot be shown", found.refusal));
  return card("Messages", tools,
    found.messages.length > 0 ? messageList(found.messages, params) : empty("No messages", "None was there when the page looked."));
}

function detail({ me, status, params }, found) {
  // A send queue may have changed its next hop since the link was made.
  const named = status.queues.filter((row) => row.name === params.name && holds(row));
  const q = named.find((row) => row.via === params.via) ?? named[0];
  const back = h("a", { class: "button", href: link("queues") }, "All queues");
  if (!q) return [heading(params.name, `${me.node} has no such queue.`, back)];
  const samples = samplesOf(q);
  return [
    heading(q.name, `${role(q)} · ${size(q.bytes)} · unit ${q.unit}`,
      back, h("a", { class: "button", href: link("send", { to: q.name }) }, "Send to it"), me.admin && toggle(q)),
    state(q) && h("p", {}, state(q)),
    samples.length > 0 && h("div", { class: "charts" },
      chart("Depth", samples, ["depth"], count), chart("Oldest message", samples, ["age"], duration), chart("Rate", samples, ["in", "out"], perSecond)),
    browser(params, found),
  ];
}

const queryOf = (params) => JSON.stringify([params.name, params.match && params.by, params.match]);

export default {
  title: "Queues",
  forAll: true,
  // The messages are fetched once, so that they hold still while they are read.
  async load({ me, params }, previous) {
    const query = queryOf(params);
    if (!params.name) return undefined;
    if (previous?.query === query) return previous;
    const selector = Object.hasOwn(selectors, params.by) && { [params.by]: params.match };
    try {
      const messages = me.admin
        ? await ask("find", { queue: params.name, limit: pageSize, ...selector })
        : await get(messagesPath("queue", params.name), { n: pageSize, ...selector });
      return { query, messages };
    } catch (error) {
      if (!(error instanceof Refusal) || error.status === 401) throw error;
      return { query, refusal: error.message };
    }
  },
  draw: (page, found) => h("div", { class: "view", "data-key": page.params.name }, page.params.name ? detail(page, found) : list(page)),
};
