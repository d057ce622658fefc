// Hands data to the browser as a download.

import { h } from "./dom.js";
import { visible } from "./format.js";

const keepMs = 60_000;

// save gives the parts a type that no browser runs or shows.
export function save(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), keepMs);
}

// asText puts an apostrophe before what a spreadsheet would take for a formula, as `postroad audit ls --csv` does.
// Some spreadsheets begin a new cell at a semicolon, a tab or a line break, whatever the quotes say.
const asText = (cell) => visible(cell.replace(/[\t\r\n]/g, (c) => JSON.stringify(c).slice(1, -1))).replace(/(?<=^|;)(?=[\s"]*[-=+@＝＋－＠])/g, "'");

export const csvLine = (cells) => `${cells.map((cell) => `"${asText(String(cell ?? "")).replaceAll('"', '""')}"`).join(",")}\r\n`;
