// Keeps the data of the view on the screen fresh.

import { pageOf } from "./page.js";
import { redraw } from "./route.js";

const refreshMs = 2000;
const remoteRefreshMs = 5000; // another node's answers cross its line

// loaded has the subject that was last loaded, with its page, data and time, and the failure of the latest try.
export let loaded = {};

let running;
let timer;

// A subject is what a screen is about. Data of one subject is never shown, or acted on, under the address of another.
export const subjectOf = (name, params) => JSON.stringify([name, params.at, params.name, params.id, params.queue, params.reason, params.for]);

export function stopLoading() {
  running?.abort();
  clearTimeout(timer);
}

export function forget() {
  stopLoading();
  loaded = {};
}

// load loads a view after a delay, and then again and again. With keep, the view may use what it loaded last time.
export function load(me, view, subject, params, { keep, delayMs = 0 }) {
  stopLoading();
  running = new AbortController();
  const page = pageOf(me, view, params, running.signal);
  if (loaded.subject !== subject) loaded = { subject };
  const run = async (previous) => {
    try {
      const data = await view.load(page, previous);
      if (page.signal.aborted) return;
      loaded = { subject, page, data, at: Date.now() };
    } catch (failure) {
      if (page.signal.aborted) return;
      loaded = { ...loaded, failure };
    }
    if (!document.hidden) timer = setTimeout(() => run(loaded.data), page.node.name === me.node ? refreshMs : remoteRefreshMs);
    redraw();
  };
  timer = setTimeout(() => run(keep ? loaded.data : undefined), delayMs);
}
