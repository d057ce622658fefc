// The pieces that views are made of.

import { h } from "./dom.js";
import { sentence, visible, words } from "./format.js";

// prose shows what the node puts between backticks as code.
export const prose = (text) => sentence(visible(text)).split("`").map((part, i) => (i % 2 ? h("code", {}, part) : part));

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

// stateBadge takes the tones of states by their names. Any other state has the tone otherwise.
export const stateBadge = (tones, state, otherwise = "idle") => badge(Object.hasOwn(tones, state) ? tones[state] : otherwise, words(state));

export const muted = (text) => h("span", { class: "muted" }, text);

export const linkButton = (label, href) => h("a", { class: "button", href }, label);

export const heading = (title, about, ...tools) =>
  h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div", { class: "buttons" }, tools));

// A card's title is its key, so it must hold nothing that changes, such as a count.
export const card = (title, tools, ...content) =>
  h("section", { class: "card", "data-key": title },
    title && h("div", { class: "card-head" }, h("h2", {}, title), h("div", { class: "buttons" }, tools)), content);

export const empty = (title, hint) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, prose(hint)));

// outcome draws the value of an attempt, or its refusal.
export const outcome = ({ value, refusal }, draw) => (refusal ? empty("This cannot be shown", refusal) : draw(value));

export const footnote = (...content) => h("p", { class: "footnote" }, content);

// facts lists the pairs that have a value.
export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) =>
    [h("dt", { "data-key": name }, name), h("dd", { "data-key": name }, value)]));

// table takes columns of {title, cell, class}. On a narrow screen each row becomes a block, with the titles as labels.
export function table(rows, key, columns) {
  const row = (r) => h("tr", { "data-key": key(r) }, columns.map((c) => h("td", { class: c.class, "data-label": c.title }, c.cell(r))));
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map((c) => h("th", { class: c.class, scope: "col" }, c.title)))),
    h("tbody", {}, rows.map(row)));
}
