// Forms and their fields. Each field lies in a form and takes its default from the address, so a reset follows that.

import { h } from "./dom.js";
import { everywhere, manages } from "./page.js";
import { linkButton, prose } from "./parts.js";
import { adjust, current, firstPage, link } from "./route.js";

// form calls submit with the form's values by name.
export function form(attributes, submit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form", { ...attributes, onsubmit }, content);
}

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

// choice takes the labels of its options by their values.
export const choice = (attributes, labels, chosen) =>
  h("select", attributes, Object.entries(labels).map(([value, label]) => h("option", { value, selected: value === chosen }, label)));

// searchBox keeps its text in the parameter q. A refusal of that text, or a note on it, is shown at the field.
export const searchBox = (label, params, { refusal, note, submit = () => {} } = {}) =>
  form({ class: "search", role: "search" }, submit,
    h("input", {
      type: "search", name: "q", placeholder: label, "aria-label": label, value: params.q, autocomplete: "off", autocapitalize: "none",
      "aria-invalid": Boolean(refusal) && "true", oninput: (event) => adjust({ ...firstPage, q: event.target.value }),
    }),
    h("small", { class: refusal ? "hint bad" : "hint", role: "status" }, refusal ? prose(refusal) : note));

export const searchText = (params) => params.q?.trim() ?? "";

// nodePicker chooses the node that a view is about. With whole, it also offers the whole network.
export function nodePicker({ me, params, node }, { whole } = {}) {
  const to = (at) => link(current().view, { at: at === me.node ? "" : at });
  const all = params.at === everywhere;
  return [
    manages(me) && form({ class: "picker" }, ({ at }) => location.assign(to(at.trim())),
      h("label", {}, "At", h("input", {
        name: "at", list: "nodes", value: node.name !== me.node && node.name, placeholder: all && whole ? "Every node" : me.node,
        pattern: "[^*,:]*", title: "The name of one node", autocomplete: "off", autocapitalize: "none",
      })),
      h("button", {}, "Go")),
    whole && (all ? linkButton(`Only ${me.node}`, to("")) : linkButton("Whole network", to(everywhere))),
  ];
}
