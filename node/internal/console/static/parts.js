// The pieces that views are made of.

import { h } from "./dom.js";
import { count, sentence } from "./format.js";
import { adjust } from "./route.js";

const maxRows = 300;

// prose shows what the node puts between backticks as code.
export const prose = (text) => sentence(text).split("`").map((part, i) => (i % 2 ? h("code", {}, part) : part));

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

export const muted = (text) => h("span", { class: "muted" }, text);

export const heading = (title, about, ...tools) =>
  h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div", { class: "buttons" }, tools));

export const card = (title, tools, ...content) =>
  h("section", { class: "card", "data-key": title },
    title && h("div", { class: "card-head" }, h("h2", {}, title), h("div", { class: "buttons" }, tools)), content);

export const empty = (title, hint) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, prose(hint)));

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

// facts lists the pairs that have a value.
export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

// filterBox keeps its text in the parameter q.
export const filterBox = (label, params) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, value: params.q, oninput: (e) => adjust({ q: e.target.value }) });

export const matches = (params, ...texts) => texts.some((text) => text?.toLowerCase().includes((params.q ?? "").trim().toLowerCase()));

// form calls submit with the form's values by name.
export function form(attributes, submit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form", { ...attributes, onsubmit }, content);
}

// table takes columns of {title, cell, class}. On a narrow screen each row becomes a block, with the titles as labels.
export function table(rows, key, columns) {
  const row = (r) => h("tr", { "data-key": key(r) }, columns.map((c) => h("td", { class: c.class, "data-label": c.title }, c.cell(r))));
  return [
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map((c) => h("th", { class: c.class, scope: "col" }, c.title)))),
      h("tbody", {}, rows.slice(0, maxRows).map(row))),
    rows.length > maxRows && h("p", { class: "footnote" }, `These are the first ${maxRows} of ${count(rows.length)}.`),
  ];
}
