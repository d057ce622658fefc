// Lists that come a page at a time, and say so. The place in a list is the parameter offset or after.

import { h } from "./dom.js";
import { count, words } from "./format.js";
import { linkButton } from "./parts.js";
import { changed, firstPage } from "./route.js";

export const pageRows = 50;

// rowsAt returns the arguments for the page that an address names.
export const rowsAt = (params, name = "offset") => ({ offset: Math.max(Number.parseInt(params[name], 10) || 0, 0), limit: pageRows });

const pager = (text, ...links) => h("div", { class: "pager" }, h("span", {}, text), h("div", { class: "buttons" }, links));

// offsetPager is for a list whose length is known.
export function offsetPager(params, total, name = "offset") {
  const { offset } = rowsAt(params, name);
  const end = Math.min(offset + pageRows, total);
  const previous = Math.max(Math.min(offset, total) - pageRows, 0);
  return (offset > 0 || end < total) && pager(offset < total ? `${count(offset + 1)} to ${count(end)} of ${count(total)}` : "This is past the end.",
    offset > 0 && linkButton("Previous", changed({ [name]: previous })), end < total && linkButton("Next", changed({ [name]: end })));
}

// slice returns the page of a list that is held whole.
export const slice = (rows, params, name) => rows.slice(rowsAt(params, name).offset).slice(0, pageRows);

// cursorPager is for a list that names only its next page.
export const cursorPager = (params, next) => (params.after || next) && pager(next ? "There are more." : "This is the end.",
  params.after && linkButton("First", changed(firstPage)), next && linkButton("Next", changed({ ...firstPage, after: next })));

// stateFilter shows how many rows have each state, and keeps the chosen one in the parameter state.
export function stateFilter(params, counts, tones) {
  const states = Object.keys(tones).filter((state) => counts[state] > 0 || state === params.state);
  return h("div", { class: "states" }, states.map((state) => h("a", {
    class: `button ${tones[state]}`, "data-key": state, "aria-current": state === params.state && "true",
    href: changed({ ...firstPage, state: state === params.state ? "" : state }),
  }, `${count(counts[state] ?? 0)} ${words(state)}`)));
}
