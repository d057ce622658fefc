// What a view is given: the login, the address, and the node that it is about.

import { operations } from "./api.js";

// everywhere, as the parameter at, stands for the whole network.
export const everywhere = "*";

export const manages = (me) => Boolean(me.admin && me.user && me.managed_from === me.node);

// nodeNamed returns a node's name and operations.
export const nodeNamed = (me, name, signal) => ({ name, ...operations(name === me.node ? "" : name, signal) });

// pageOf takes no pattern for a name, so that no button ever acts on several nodes.
export function pageOf(me, view, params, signal) {
  const named = view.anyNode && params.at && !/[*,:]/.test(params.at);
  return { me, params, signal, node: nodeNamed(me, named ? params.at : me.node, signal) };
}
