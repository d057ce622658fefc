// The views, in the order of their tabs.
//
// A view has a title, load(page, previous) and draw(page, data). previous is what load returned last time, unless the
// user has come from elsewhere or asked for a refresh. It may also have:
//   anyNode     it is about the node that the parameter at names
//   allowed(me) who may see it besides an admin
//   variant     a function that may choose another view for an address
//   summary     a function that gives the page's title

import audit from "./audit.js";
import dead from "./dead.js";
import events from "./events.js";
import files from "./files.js";
import network from "./network.js";
import queues from "./queues.js";
import revisions from "./revisions.js";
import send from "./send.js";
import topics from "./topics.js";
import trace from "./trace.js";
import transfers from "./transfers.js";

export const views = { network, queues, dead, transfers, topics, events, send, trace, files, audit, revisions };

export const permitted = (me) => Object.keys(views).filter((name) => me.admin || views[name].allowed?.(me));

// screenOf returns the view for an address, with the name of its tab.
export function screenOf(me, wanted, params) {
  const fallback = me.audit ? "audit" : permitted(me)[0];
  const name = permitted(me).includes(wanted) ? wanted : fallback;
  return { name, view: views[name].variant?.(params) || views[name] };
}
