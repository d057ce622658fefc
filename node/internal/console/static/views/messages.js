// A list of stored messages, each of which opens to show its fields and its body.

import { h } from "../dom.js";
import { duration, plural, size, time } from "../format.js";
import { facts } from "../parts.js";
import { adjust } from "../route.js";

export const pageSize = 100;
const maxShownLetters = 64 * 1024;

// Control characters and those that reorder text are shown as escapes, so that a body cannot pass for another.
const visible = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

function content(m, limit) {
  const clip = (text) => (text.length > limit ? `${text.slice(0, limit)}…` : text);
  if (m.file) return `File ${visible(m.file.name)}`;
  if (m.body !== undefined) return visible(clip(m.body)) || "(empty)";
  if (m.body_base64) return `Binary, in base 64: ${clip(m.body_base64)}`;
  return m.group ? `Group of ${plural(m.group.count, "message")}` : "(The body is left out for its size; postroad get --peek prints it.)";
}

function detail(m) {
  const fields = [
    ["Id", m.id], ["Topic", m.topic], ["Key", m.key], ["Name", m.name], ["Type", m.type], ["Producer", m.producer],
    ["Correlation id", m.correlation_id], ["Reply to", m.reply_to], ["Priority", String(m.priority)],
    ["Kept", m.persistent ? "on disk" : "in memory"], ["Attempts", m.attempts && String(m.attempts)],
    ["Lifetime", m.ttl_seconds && duration(m.ttl_seconds)], ["BLAKE3", m.file?.blake3],
    ...Object.entries(m.headers ?? {}).map(([name, value]) => [`Header ${visible(name)}`, value]),
  ];
  return h("div", { class: "detail" },
    h("pre", { tabindex: 0 }, content(m, maxShownLetters)), facts(fields.map(([name, value]) => [name, value && visible(value)])));
}

// messageList keeps the id of the open message in the parameter open. buttons may add some to each message.
export function messageList(messages, params, buttons) {
  const item = (m) => {
    const open = params.open === m.id;
    return h("li", { "data-key": m.id },
      h("button", { class: "summary", "aria-expanded": String(open), onclick: () => adjust({ open: open ? "" : m.id }) },
        h("span", { class: "preview" }, content(m, 200)),
        m.dead && h("span", { class: "reason" }, `For ${m.dead.queue}: ${visible(m.dead.reason)}`),
        h("span", { class: "muted" }, `${time(m.put_at)} · from ${m.origin} · ${size(m.size)}`)),
      buttons && h("div", { class: "buttons" }, buttons(m)),
      open && detail(m));
  };
  return [
    h("ul", { class: "messages" }, messages.map(item)),
    messages.length >= pageSize && h("p", { class: "footnote" }, `These are the first ${pageSize}.`),
  ];
}
