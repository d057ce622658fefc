// The address holds the view and its parameters, as #/queues?at=shop&name=orders, so that every screen can be linked to.

export function current() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

// link stays at the chosen node, unless params name another.
export function link(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries({ at: current().params.at, ...params }).filter(([, value]) => value)));
  return `#/${view}${query && "?"}${query}`;
}

// changed returns the present address with some parameters changed.
export const changed = (changes) => link(current().view, { ...current().params, ...changes });

// adjust changes some parameters of the view, and adds nothing to the browser's history.
export function adjust(changes) {
  history.replaceState(null, "", changed(changes));
  dispatchEvent(new Event("adjust"));
}

// firstPage holds the changes that go with a new search.
export const firstPage = { offset: "", after: "", open: "", member: "" };

// refresh has the view loaded again, with nothing kept.
export const refresh = () => dispatchEvent(new Event("refresh"));

// redraw has the view drawn again from what is loaded.
export const redraw = () => dispatchEvent(new Event("redraw"));
