// Hands data to the browser as a download.

import { h } from "./dom.js";

const keepMs = 60_000;

// save gives the parts a type that no browser runs or shows.
export function save(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), keepMs);
}

// csvLine puts an apostrophe before what a spreadsheet would take for a formula.
export const csvLine = (cells) =>
  `${cells.map((cell) => `"${String(cell ?? "").replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`).join(",")}\r\n`;
