// Watches the console's own node, apart from the views: their requests may be slow for another node's sake.

import { Refusal, renewTicket, whoami } from "./api.js";

const everyMs = 1500;
const patienceMs = 2500;
const restartNewsSeconds = 30;

// own is what is known of the node: me (who is logged in), refusal (of the login), silent, and restarted.
export let own = {};

let timer;
let beats = 0;

// watch begins again with nothing known, and calls report with what was known before each beat.
export function watch(report) {
  own = {};
  beat(report);
}

async function beat(report) {
  const [mine, before] = [++beats, own];
  clearTimeout(timer);
  let now = await look(before);
  if (now.silent && !before.silent) now = await look(before); // one lost request is no outage
  if (mine !== beats) return;
  own = now;
  if (!own.refusal) timer = setTimeout(() => beat(report), everyMs); // a wrong password is not tried again
  report(before);
}

async function look(before) {
  const signal = AbortSignal.timeout(patienceMs);
  try {
    const me = await whoami(signal);
    const fresh = me.uptime_seconds < before.me?.uptime_seconds;
    if (fresh || !before.me) await renewTicket(signal);
    return { me, restarted: (fresh || before.restarted) && me.uptime_seconds < restartNewsSeconds };
  } catch (error) {
    return error instanceof Refusal && error.status === 401 ? { refusal: error.message } : { ...before, silent: true };
  }
}
