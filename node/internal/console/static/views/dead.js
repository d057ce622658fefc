// Dead letters, with their reasons, to send again or to discard.

import { action } from "../actions.js";
import { ask, change } from "../api.js";
import { plural } from "../format.js";
import { card, empty, heading } from "../parts.js";
import { messageList, pageSize } from "./messages.js";

export const deadQueues = (status) => status.queues.filter((q) => q.kind === "local" && /^sys\.dead($|\.)/.test(q.name) && q.messages > 0);

const redrive = (selection) => async () => `Sent ${plural((await change("queue.redrive", selection)).messages, "message")} back.`;

const discard = (selection) => async () => `Discarded ${plural((await change("queue.purge", selection)).messages, "message")}.`;

function section({ queue, messages }, params) {
  const all = action("Redrive all", redrive({ queue: queue.name }), {
    primary: true,
    confirm: { question: `Redrive ${plural(queue.messages, "message")}?`, detail: "Each goes back to where it was going, with its attempts and lifetime renewed." },
  });
  return card(`${plural(queue.messages, "message")} in ${queue.name}`, all, messageList(messages, params, (m) => [
    action("Redrive", redrive({ queue: queue.name, id: m.id })),
    action("Discard", discard({ queue: queue.name, id: m.id }), { confirm: { question: "Discard this message?", detail: `Every dead letter with the id ${m.id} will be gone for good.` } }),
  ]));
}

export default {
  title: "Dead letters",
  load: ({ status }, previous) => Promise.all(deadQueues(status).map(async (queue) => {
    const same = previous?.find((p) => ["name", "messages", "in"].every((field) => p.queue[field] === queue[field]));
    return same ?? { queue, messages: await ask("find", { queue: queue.name, limit: pageSize }) };
  })),
  draw: ({ me, params }, units) => [
    heading("Dead letters", `Messages that ${me.node} could not deliver. Mend the cause, then redrive them.`),
    units.map((unit) => section(unit, params)),
    units.length === 0 && card("", null, empty("No dead letters", "A message comes here when it is rejected, runs out of retries, or is refused on its way.")),
  ],
};
