// A node's dead letters, to send again or to discard. A row is named by its ref, and a set by the count that was shown.

import { action } from "../actions.js";
import { once } from "../api.js";
import { h } from "../dom.js";
import { count, plural, sum, visible } from "../format.js";
import { nodePicker } from "../forms.js";
import { loadMessages, messageList } from "../messages/list.js";
import { everywhere } from "../page.js";
import { card, empty, footnote, heading, linkButton, outcome } from "../parts.js";
import { changed, firstPage, link } from "../route.js";
import deadEverywhere from "./dead_everywhere.js";

const isDeadQueue = (q) => q.kind === "local" && /^sys\.dead($|\.)/.test(q.name);

const verbs = {
  Redrive: { operation: "queue.redrive", done: (n) => `Sent ${n} back.`, effect: "Each goes back to where it was going, with its attempts and lifetime renewed." },
  Discard: { operation: "queue.purge", done: (n) => `Discarded ${n}.`, effect: "This cannot be undone." },
};

function run(node, verb, selection) {
  return async () => {
    const { messages } = await node.change(verbs[verb].operation, selection);
    return messages > 0 ? verbs[verb].done(plural(messages, "message")) : "Nothing was done: that is gone already, or with a consumer.";
  };
}

function setButton(node, verb, label, selection, { messages, as_of }, primary) {
  const which = [selection.for && `For ${selection.for}. `, selection.reason && `Reason: ${visible(selection.reason)}. `];
  const confirm = { question: `${verb} ${plural(messages, "message")} at ${node.name}?`, detail: [which, verbs[verb].effect] };
  return action(label, [node.name, selection], run(node, verb, { ...selection, as_of }), { primary, confirm });
}

function rowButtons(node, queue, m) {
  const selection = { queue, ref: m.ref };
  const confirm = { question: `Discard this message at ${node.name}?`, detail: `It was for ${m.dead?.queue ?? queue}, and has the id ${visible(m.id)}. ${verbs.Discard.effect}` };
  return [
    action("Redrive", [node.name, selection], run(node, "Redrive", selection)),
    action("Discard", [node.name, selection], run(node, "Discard", selection), { confirm }),
  ];
}

// tallies lists the counts by one field, which is reason or for.
function tallies(node, title, field, selection, counts, rows) {
  const rest = counts.messages - sum(rows, (t) => t.messages);
  const item = ({ value, messages }) => h("li", { "data-key": value },
    h("strong", {}, count(messages)), h("a", { href: changed({ ...firstPage, [field]: value }) }, visible(value)),
    setButton(node, "Redrive", "Redrive", { ...selection, [field]: value }, { ...counts, messages }));
  return card(title, null, h("ul", { class: "tallies" }, rows.map(item)), rest > 0 && footnote(`And ${count(rest)} others.`));
}

function letters(page, selection, counts, messages) {
  const { node } = page;
  const tools = counts.messages > 0 && [
    setButton(node, "Redrive", "Redrive all", selection, counts, true), setButton(node, "Discard", "Discard all", selection, counts),
  ];
  return [
    counts.messages > 0 && h("div", { class: "halves" },
      tallies(node, "By reason", "reason", selection, counts, counts.reasons), tallies(node, "By queue", "for", selection, counts, counts.for)),
    card("Letters", tools,
      h("p", { class: "caption" }, `${plural(counts.messages, "message")} in ${selection.queue}`, selection.for && ` for ${selection.for}`,
        selection.reason && ` with the reason “${visible(selection.reason)}”`, counts.more && ". The count stops there, and so do the buttons",
        (selection.for || selection.reason) && linkButton("Show all", link("dead", { queue: selection.queue }))),
      messageList(page, messages, (m) => rowButtons(node, selection.queue, m))),
  ];
}

export default {
  title: "Dead letters",
  anyNode: true,
  variant: (params) => params.at === everywhere && deadEverywhere,
  async load(page, previous) {
    const { node, params } = page;
    const { rows } = await node.ask("queue.page", { text: "sys.dead", limit: 1000 });
    const queues = rows.filter((q) => isDeadQueue(q) && q.messages > 0);
    const queue = queues.find((q) => q.name === params.queue) ?? queues[0];
    if (!queue) return { queues };
    const selection = { queue: queue.name, reason: params.reason, for: params.for };
    const version = [queue.messages, queue.in];
    const [counts, messages] = await Promise.all([
      once(previous?.counts, [selection, version], () => node.ask("queue.reasons", selection)), loadMessages(page, selection, previous?.messages, version),
    ]);
    return { queues, selection, counts, messages };
  },
  draw: (page, { queues, selection, counts, messages }) => [
    heading("Dead letters", `Messages that ${page.node.name} could not deliver. Mend the cause, then redrive them.`, nodePicker(page, { whole: true })),
    queues.length > 1 && h("div", { class: "states" }, queues.map((q) => h("a", {
      class: "button warn", href: link("dead", { queue: q.name }), "aria-current": q.name === selection.queue && "true",
    }, `${count(q.messages)} in ${q.name}`))),
    selection
      ? outcome(counts, (value) => letters(page, selection, value, messages))
      : card("", null, empty("No dead letters", "A message comes here when it is rejected, runs out of retries, or is refused on its way.")),
  ],
};
