// The node's HTTP API, and the login that goes with each request.
//
// The password is held only in memory. What outlasts a reload is a ticket, which the tab keeps until it is closed.

const readTimeoutMs = 30_000;
let password = "";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function setLogin(login) {
  const bytes = login && new TextEncoder().encode(`${login.user}:${login.password}`);
  password = login ? `Basic ${btoa(String.fromCharCode(...bytes))}` : "";
  sessionStorage.removeItem("ticket");
}

export const hasTicket = () => sessionStorage.getItem("ticket") !== null;

// renewTicket does nothing after a reload, when the password is gone.
export async function renewTicket(signal) {
  const used = password;
  if (!used) return;
  const { ticket } = await request("ticket", {}, { method: "POST", signal });
  if (used === password) sessionStorage.setItem("ticket", ticket);
}

// A query's value may be a list. What is empty is left out.
async function request(path, query, options) {
  const authorization = password || (hasTicket() && `Bearer ${sessionStorage.getItem("ticket")}`);
  // X-Requested-With keeps the browser's own login box away.
  const headers = { "X-Requested-With": "console", ...(authorization && { Authorization: authorization }) };
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value]));
  const search = String(new URLSearchParams(pairs));
  const response = await fetch(`v1/${path}${search && "?"}${search}`, { headers, ...options });
  const result = await response.json();
  if (!response.ok) throw new Refusal(response.status, result.error);
  return result;
}

export const whoami = (signal) => request("whoami", {}, { signal });

export const put = (kind, name, query, body) => request(`${kind}s/${encodeURIComponent(name)}/messages`, query, { method: "POST", body });

// operations returns the operations of the node named at, or of the console's own. signal may end those that read.
export function operations(at, signal) {
  const run = (name, args, until) => request(`admin/${name}`, { at }, { method: "POST", body: JSON.stringify(args), signal: until });
  return {
    ask: (name, args = {}) => run(name, args, AbortSignal.any([AbortSignal.timeout(readTimeoutMs), signal].filter(Boolean))),
    // A change has no time limit, since giving up would not undo it.
    change: (name, args) => run(name, args),
  };
}

// askEach asks several nodes, and returns {node, result} or {node, error} for each.
export async function askEach(nodes, name, args, signal) {
  if (nodes.length === 0) return [];
  const answer = operations(nodes.join(","), signal).ask(name, args);
  if (nodes.length > 1) return answer;
  const { refusal, value } = await attempt(answer);
  return [{ node: nodes[0], result: value, error: refusal }];
}

// attempt returns {value} or {refusal}, for a request whose refusal belongs to one part of a view.
export async function attempt(answer) {
  try {
    return { value: await answer };
  } catch (error) {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    return { refusal: error.message };
  }
}

// once is attempt for what is not fetched again while its key stays the same. previous is what once last returned.
export async function once(previous, key, fetchIt) {
  const text = JSON.stringify(key);
  return previous?.key === text ? previous : { key: text, ...(await attempt(fetchIt())) };
}
