import { h } from "../dom.js";
import { field, form } from "../forms.js";
import { prose } from "../parts.js";

export default function loginForm(logIn, refusal) {
  return form({ class: "card login" }, logIn,
    h("h1", {}, "Log in"),
    h("p", { class: "muted" }, "Use a login from the network file."),
    field("User", h("input", { name: "user", autocomplete: "username", autocapitalize: "none", required: true, autofocus: true })),
    field("Password", h("input", { name: "password", type: "password", autocomplete: "current-password", required: true })),
    refusal && h("div", { class: "banner bad", role: "alert" }, prose(refusal)),
    h("button", { class: "primary" }, "Log in"));
}
