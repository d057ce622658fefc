// The address holds the view and its parameters, as #/queues?name=orders, so that every screen can be linked to.

export function current() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${view}${query && "?"}${query}`;
}

// adjust changes some parameters of the view, and adds nothing to the browser's history.
export function adjust(changes) {
  const { view, params } = current();
  location.replace(link(view, { ...params, ...changes }));
}

// refresh has the view loaded again, with nothing kept.
export const refresh = () => dispatchEvent(new Event("refresh"));

// redraw has the view drawn again from what is loaded.
export const redraw = () => dispatchEvent(new Event("redraw"));
