// Sends a test message.

import { perform } from "../actions.js";
import { messagesPath, post } from "../api.js";
import { h } from "../dom.js";
import { field, form, heading } from "../parts.js";

let sending = false; // so that a double click sends one message

async function send({ kind, to, body, ...query }) {
  if (sending) return;
  sending = true;
  await perform(async () => `Confirmed for ${to.trim()}, with the id ${(await post(messagesPath(kind, to.trim()), query, body)).id}.`);
  sending = false;
}

export default {
  title: "Send",
  forAll: true,
  draw({ me, status, params }) {
    const known = new Set(status.queues.map((q) => q.name).filter((name) => !name.startsWith("sys.")));
    return [
      heading("Send a test message", `It is a real message: ${me.node} stores it, and consumers will get it.`),
      form({ class: "card form" }, send,
        h("div", { class: "fields" },
          field("To a", h("select", { name: "kind" }, h("option", { value: "queue" }, "Queue"), h("option", { value: "topic" }, "Topic"))),
          field("Name", h("input", { name: "to", value: params.to, list: "known", placeholder: "orders@hq", required: true, autocapitalize: "none" }))),
        h("datalist", { id: "known" }, [...known].map((value) => h("option", { value }))),
        field("Body", h("textarea", { name: "body", rows: 6, spellcheck: "false" })),
        h("div", { class: "fields" },
          field("Priority", h("input", { name: "priority", type: "number", min: 0, max: 9, value: 4 })),
          field("Key (optional)", h("input", { name: "key" })),
          field("Lifetime (optional)", h("input", { name: "ttl", placeholder: "10m" }))),
        h("div", {}, h("button", { class: "primary" }, "Send message"))),
    ];
  },
};
