// Files and large messages on their way.

import { action } from "../actions.js";
import { h } from "../dom.js";
import { duration, size, speed, visible } from "../format.js";
import { nodePicker, searchBox, searchText } from "../forms.js";
import { offsetPager, rowsAt } from "../paging.js";
import { badge, card, empty, heading, muted, prose, table } from "../parts.js";

const title = (t) => visible(t.name || t.id);

// The node cancels by id, so the question says that this may be more than the row.
function cancel(node, t) {
  const run = async () => {
    await node.change("transfer.cancel", { id: t.id, id_base64: t.id_base64 });
    return `Cancelled ${title(t)}.`;
  };
  const detail = `Every copy with the id ${visible(t.id)} that waits at ${node.name} is removed, for all neighbours, and will not arrive.`;
  return action("Cancel transfer", [node.name, t.id], run, { confirm: { question: `Cancel ${title(t)}?`, detail } });
}

function pace(t) {
  if (t.bytes_per_second > 0) return `${speed(t.bytes_per_second)}, ${duration((t.size - t.done) / t.bytes_per_second)} left`;
  return [badge("warn", "Waiting"), " ", t.waits && muted(prose(t.waits))];
}

export default {
  title: "Transfers",
  anyNode: true,
  load: ({ node, params }) => node.ask("transfer.page", { text: searchText(params), ...rowsAt(params) }),
  draw: (page, { rows, total }) => [
    heading("Transfers", `Files and large messages between ${page.node.name} and its neighbours. One that is cut off resumes by itself.`,
      nodePicker(page), searchBox("Find a transfer", page.params)),
    card("", null, total === 0
      ? empty(page.params.q ? "No transfer matches" : "Nothing is on its way", "Send a file with `postroad put QUEUE --file PATH`.")
      : table(rows, (t) => `${t.id} ${t.direction} ${t.peer} ${t.destination}`, [
        { title: "Name", class: "lead", cell: (t) => [h("strong", {}, title(t)), h("small", {}, `For ${t.destination}`)] },
        { title: "Neighbour", class: "tight", cell: (t) => `${t.direction === "in" ? "from" : "to"} ${t.peer}` },
        { title: "Progress", class: "text", cell: (t) => [
          h("progress", { max: t.size || 1, value: t.done, "aria-label": title(t) }),
          h("small", {}, t.done > 0 ? `${size(t.done)} of ${size(t.size)}` : size(t.size), t.saved_bytes > 0 && `, ${size(t.saved_bytes)} saved by a delta`),
        ] },
        { title: "Now", class: "text", cell: pace },
        { title: "", class: "number", cell: (t) => t.direction === "out" && cancel(page.node, t) },
      ]), offsetPager(page.params, total)),
  ],
};
