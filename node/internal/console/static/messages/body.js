// Turns the bytes of a body into text to read.

import { visible } from "../format.js";

const maxHexBytes = 4096;
const maxIndent = 16;

export const bytesOf = (base64) => Uint8Array.from(atob(base64 ?? ""), (c) => c.charCodeAt(0));

export const hex = (bytes) => [...bytes].map((b) => b.toString(16).padStart(2, "0")).join(" ");

function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(row).padEnd(47)}  ${String.fromCharCode(...row).replace(/[^ -~]/g, ".")}`);
  }
  return lines.join("\n");
}

// indented changes only the spaces of JSON. Parsing and printing it would round long numbers and drop repeated keys.
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, maxIndent))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + line();
    if (["}", "]"].includes(token)) return line() + token;
    return token === ":" ? ": " : token.trim();
  });
}

// readable returns the text for the start of a body, and how many bytes that shows.
export function readable(bytes, whole) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: !whole }); // the cut may be inside a character
    if (!text.includes("\0")) return { text: visible(whole ? indented(text) : text), shown: bytes.length };
  } catch {
    // It is not UTF-8.
  }
  return { text: hexDump(bytes.subarray(0, maxHexBytes)), shown: Math.min(bytes.length, maxHexBytes), binary: true };
}
