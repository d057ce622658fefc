// Files and large messages on their way.

import { action } from "../actions.js";
import { ask, change } from "../api.js";
import { h } from "../dom.js";
import { duration, size, speed } from "../format.js";
import { card, empty, heading, muted, table } from "../parts.js";

const title = (t) => t.name || t.id;

function cancel(t) {
  const run = async () => {
    await change("transfer.cancel", { id: t.id });
    return `Cancelled ${title(t)}.`;
  };
  return action("Cancel transfer", run, { confirm: { question: `Cancel ${title(t)}?`, detail: "The message is removed, and will not arrive." } });
}

export default {
  title: "Transfers",
  load: () => ask("transfer.ls"),
  draw: ({ me }, transfers) => [
    heading("Transfers", `Files and large messages between ${me.node} and its neighbours. One that is cut off resumes by itself.`),
    card("", null, transfers.length === 0
      ? empty("Nothing is on its way", "Send a file with `postroad put QUEUE --file PATH`.")
      : table(transfers, (t) => `${t.id} ${t.direction} ${t.peer}`, [
        { title: "Name", class: "lead", cell: (t) => [h("strong", {}, title(t)), h("small", {}, `For ${t.destination}`)] },
        { title: "Neighbour", cell: (t) => `${t.direction === "in" ? "from" : "to"} ${t.peer}` },
        { title: "Progress", class: "text", cell: (t) => [
          h("progress", { max: t.size || 1, value: t.done, "aria-label": title(t) }), h("small", {}, `${size(t.done)} of ${size(t.size)}`),
        ] },
        { title: "Rate", class: "number", cell: (t) => (t.bytes_per_second > 0 ? speed(t.bytes_per_second) : muted("waiting")) },
        { title: "Time left", class: "number", cell: (t) => t.bytes_per_second > 0 && duration((t.size - t.done) / t.bytes_per_second) },
        { title: "", class: "number", cell: (t) => t.direction === "out" && cancel(t) },
      ])),
  ],
};
