// Sends a message or a file, from the console's own node.

import { busyButton, isPending, perform } from "../actions.js";
import { put } from "../api.js";
import { h } from "../dom.js";
import { choice, field, form } from "../forms.js";
import { heading } from "../parts.js";

const sending = "send";

const send = ({ kind, to, body, file, headers, ...query }) => perform(sending, async () => {
  const header = headers.split(/\r?\n/).map((line) => line.trim());
  const { id } = await put(kind, to.trim(), { ...query, header, file: file.name }, file.name ? file : body);
  return `Confirmed for ${to.trim()}, with the id ${id}.`;
});

export default {
  title: "Send",
  allowed: () => true,
  load: async ({ node }, previous) => previous ?? (await node.ask("queue.page", { limit: 200 })).rows,
  draw({ me, params }, queues) {
    const known = new Set(queues.map((q) => q.name).filter((name) => !name.startsWith("sys.")));
    return [
      heading("Send a message", `It is a real message: ${me.node} stores it, and consumers will get it.`),
      form({ class: "card form" }, send,
        // Nothing can be typed during a send, so what the form holds is what gets confirmed.
        h("fieldset", { disabled: isPending(sending) },
          h("div", { class: "fields" },
            field("To a", choice({ name: "kind" }, { queue: "Queue", topic: "Topic" })),
            field("Name", h("input", { name: "to", value: params.to, list: "known", placeholder: "orders@hq", required: true, autocapitalize: "none" }))),
          h("datalist", { id: "known" }, [...known].map((value) => h("option", { value }))),
          field("Body", h("textarea", { name: "body", rows: 5, spellcheck: "false" })),
          field("Or a file, in place of the body", h("input", { name: "file", type: "file" })),
          field("Headers, one on each line (optional)", h("textarea", { name: "headers", rows: 2, placeholder: "name=value", spellcheck: "false" })),
          h("div", { class: "fields" },
            field("Priority", h("input", { name: "priority", type: "number", min: 0, max: 9, value: 4 })),
            field("Key (optional)", h("input", { name: "key" })),
            field("Lifetime (optional)", h("input", { name: "ttl", placeholder: "10m" })))),
        h("div", { class: "buttons" },
          busyButton(sending, isPending(sending) ? "Sending" : "Send message", { class: "primary" }),
          h("button", { type: "reset", disabled: isPending(sending) }, "Clear"))),
    ];
  },
};
