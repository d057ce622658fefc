// One queue, with its charts and its messages.

import { action } from "../actions.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, perSecond, plural, size } from "../format.js";
import { choice, form } from "../forms.js";
import { record, samplesOf } from "../history.js";
import { loadMessages, messageList } from "../messages/list.js";
import { badge, card, heading, linkButton, muted, prose } from "../parts.js";
import { adjust, firstPage, link, refresh } from "../route.js";

const selectors = { id: "Id", key: "Key", name: "Name", correlation_id: "Correlation id" };

export const holds = (q) => q.kind === "local" || q.kind === "send";

const carriesTopics = (q) => q.name.startsWith("#");

export function role(q) {
  if (q.kind === "send") return `Send queue, through ${q.via}`;
  if (q.kind === "remote") return `Remote queue for ${q.to}`;
  return q.kind === "cluster" ? "Cluster" : `Local queue, ${plural(q.consumers, "consumer")}`;
}

export function state(q) {
  if (q.paused) return badge("warn", "Paused");
  return q.blocked && [badge("bad", "Held up"), " ", muted(prose(q.blocked))];
}

function toggle(node, q) {
  const button = (label, verb, options) => action(label, [node.name, q.name], async () => {
    await node.change(`queue.${verb}`, { queue: q.name });
    return `${label}d ${q.name} at ${node.name}.`;
  }, options);
  if (q.paused) return button("Resume", "resume", { primary: true });
  return button("Pause", "pause", { confirm: { question: `Pause ${q.name} at ${node.name}?`, detail: "It takes messages, and lets none go until it is resumed." } });
}

function messageSearch(params) {
  const search = (values) => {
    adjust({ ...firstPage, ...values });
    refresh();
  };
  return form({ class: "buttons" }, search,
    choice({ name: "by", "aria-label": "Field to match" }, selectors, params.by),
    h("input", { type: "search", name: "match", value: params.match, placeholder: "Exact value", "aria-label": "Value to match" }),
    h("button", {}, "Look again"));
}

export default {
  title: "Queues",
  anyNode: true,
  async load(page, previous) {
    const { node, params } = page;
    const selector = Object.hasOwn(selectors, params.by) && { [params.by]: params.match };
    const [{ rows }, messages] = await Promise.all([
      node.ask("queue.page", { name: params.name }), loadMessages(page, { queue: params.name, ...selector }, previous?.messages),
    ]);
    record(node.name, rows);
    // A send queue may have changed its next hop since the link was made.
    return { q: rows.find((row) => holds(row) && row.via === params.via) ?? rows.find(holds), messages };
  },
  draw(page, { q, messages }) {
    const { me, node, params } = page;
    const back = linkButton("All queues", link("queues"));
    if (!q) return heading(params.name, `${node.name} has no such queue${me.admin ? "" : " that your login may use"}.`, back);
    const samples = samplesOf(node.name, q);
    const to = node.name === me.node || q.name.includes("@") ? q.name : `${q.name}@${node.name}`;
    return [
      heading(q.name, `At ${node.name} · ${role(q)} · ${size(q.bytes)} · unit ${q.unit}`,
        back, !carriesTopics(q) && linkButton("Send to it", link("send", { to })), me.admin && toggle(node, q)),
      state(q) && h("p", {}, state(q)),
      samples.length > 0 && h("div", { class: "charts" },
        chart("Depth", samples, ["depth"], count), chart("Oldest message", samples, ["age"], duration), chart("Rate", samples, ["in", "out"], perSecond)),
      card("Messages", messageSearch(params), messageList(page, messages)),
    ];
  },
};
