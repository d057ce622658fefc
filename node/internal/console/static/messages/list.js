// A page of a queue's messages. The parameter open holds the ref of the one whose content is shown.

import { once } from "../api.js";
import { h } from "../dom.js";
import { duration, size, time, visible } from "../format.js";
import { cursorPager, pageRows } from "../paging.js";
import { badge, empty, outcome } from "../parts.js";
import { adjust } from "../route.js";
import { detail, loadContent, preview } from "./detail.js";

// loadMessages keeps the list, so that it holds still while it is read, until the search or the version changes.
export async function loadMessages(page, selection, previous, version) {
  const search = { ...selection, after: page.params.after, limit: pageRows };
  const list = await once(previous?.list, [search, version], () => page.node.ask("queue.browse", search));
  const open = list.value?.messages.find((m) => m.ref === page.params.open);
  return { queue: selection.queue, list, content: open && await loadContent(page, selection.queue, open, previous?.content) };
}

// messageList may be given a function that adds buttons to each message.
export function messageList(page, { queue, list, content }, buttons) {
  const item = (m) => {
    const open = page.params.open === m.ref;
    return h("li", { "data-key": m.ref },
      h("button", { class: "summary", "aria-expanded": String(open), onclick: () => adjust({ open: open ? "" : m.ref, member: "", members: "" }) },
        h("span", { class: "preview" }, preview(m)),
        m.dead && h("span", { class: "reason" }, `For ${m.dead.queue}: ${visible(m.dead.reason)}`),
        h("span", { class: "muted" }, `${time(m.put_at)} · from ${m.origin} · ${size(m.size)} `,
          m.due_seconds > 0 && badge("warn", `Delayed for ${duration(m.due_seconds)}`), m.leased && badge("idle", "With a consumer"))),
      buttons && h("div", { class: "buttons" }, buttons(m)),
      open && detail(page, queue, m, content?.ref === m.ref && content));
  };
  return outcome(list, ({ messages, next }) => [
    messages.length > 0 ? h("ul", { class: "messages" }, messages.map(item)) : empty("No messages", "None was there when the page looked."),
    cursorPager(page.params, next),
  ]);
}
