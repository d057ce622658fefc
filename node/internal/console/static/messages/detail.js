// An open message: its fields, and its content or its members. The parameter member holds the number of the open member.

import { action } from "../actions.js";
import { once } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural, size, visible } from "../format.js";
import { nodeNamed } from "../page.js";
import { offsetPager, rowsAt } from "../paging.js";
import { facts, muted, outcome } from "../parts.js";
import { adjust } from "../route.js";
import { save } from "../save.js";
import { bytesOf, hex, readable } from "./body.js";

const shownBytes = 128 * 1024;
const partBytes = 256 * 1024;
const maxDownloadBytes = 256 * 1024 ** 2; // the browser holds it all before it saves it

const isGroup = (m) => m.group && !m.group.index;

export function preview(m) {
  if (m.file) return `File ${visible(m.file.name)}`;
  if (isGroup(m)) return `Group of ${plural(m.group.count, "message")}`;
  if (m.body_base64) return `Binary: ${hex(bytesOf(m.body_base64))}`;
  if (m.body === undefined) return "A large message";
  return visible(m.body) + (new Blob([m.body]).size < m.size ? "…" : "") || "(empty)";
}

export async function loadContent({ node, params }, queue, m, previous) {
  const read = (earlier, part) => once(earlier, [m.ref, part], () => node.ask("queue.read", { queue, ref: m.ref, ...part }));
  const member = isGroup(m) ? Number(params.member) || 0 : 0;
  return {
    ref: m.ref,
    member,
    members: isGroup(m) && await read(previous?.members, rowsAt(params, "members")),
    body: (member > 0 || !isGroup(m)) && await read(previous?.body, { member, limit: shownBytes }),
  };
}

function download(page, part, m) {
  if (m.size > maxDownloadBytes) return muted(`The console downloads at most ${size(maxDownloadBytes)}.`);
  const name = m.file?.name.split("/").at(-1) ?? m.name ?? m.id;
  return action("Download", [page.node.name, part], async () => {
    const node = nodeNamed(page.me, page.node.name); // it goes on when the view changes
    const parts = [];
    for (let offset = 0; offset < m.size; offset += partBytes) {
      parts.push(bytesOf((await node.ask("queue.read", { ...part, offset, limit: partBytes })).data_base64));
    }
    save(name, parts);
    return `Downloaded ${visible(name)}.`;
  });
}

function body(page, part, m, read) {
  if (!read) return muted("Reading…");
  return outcome(read, ({ data_base64 }) => {
    const bytes = bytesOf(data_base64);
    const { text, shown, binary } = readable(bytes, bytes.length >= m.size);
    return [
      h("pre", { tabindex: 0, class: binary && "hex" }, text || "(empty)"),
      h("div", { class: "tags" }, download(page, part, m), shown < m.size && `This is the first ${size(shown)} of ${size(m.size)}.`),
    ];
  });
}

function fields(m) {
  const pairs = [
    ["Id", m.id], ["Topic", m.topic], ["Key", m.key], ["Name", m.name], ["Type", m.type], ["Producer", m.producer],
    ["Correlation id", m.correlation_id], ["Reply to", m.reply_to], ["Priority", String(m.priority)],
    ["Kept", m.persistent ? "on disk" : "in memory"], ["Attempts made", m.ref && count(m.attempts)],
    ["Lifetime", m.ttl_seconds && duration(m.ttl_seconds)], ["BLAKE3", m.file?.blake3],
    ...Object.entries(m.headers ?? {}).map(([name, value]) => [`Header ${visible(name)}`, value || "(empty)"]),
  ];
  return facts(pairs.map(([name, value]) => [name, value && visible(value)]));
}

function memberList(page, part, group, content) {
  const item = (m) => {
    const member = m.group.index;
    const open = Number(page.params.member) === member;
    return h("li", { "data-key": member },
      h("button", { class: "summary", "aria-expanded": String(open), onclick: () => adjust({ member: open ? "" : member }) },
        h("span", { class: "preview" }, preview(m)), muted(`Member ${count(member)} · ${size(m.size)}`)),
      open && h("div", { class: "detail" }, h("div", {}, body(page, { ...part, member }, m, content.member === member && content.body)), fields(m)));
  };
  return outcome(content.members, ({ members = [] }) =>
    [h("ul", { class: "messages card" }, members.map(item)), offsetPager(page.params, group.group.count, "members")]);
}

// detail takes what loadContent returned for the message, once that is there.
export function detail(page, queue, m, content) {
  const part = { queue, ref: m.ref };
  return h("div", { class: "detail" },
    h("div", {}, content?.members ? memberList(page, part, m, content) : body(page, part, m, content?.body)), fields(m));
}
