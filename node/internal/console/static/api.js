// The node's HTTP API. The login is held in memory only, and goes with each request.

const timeoutMs = 20_000;
let authorization = "";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function setLogin(login) {
  const bytes = login && new TextEncoder().encode(`${login.user}:${login.password}`);
  authorization = login ? `Basic ${btoa(String.fromCharCode(...bytes))}` : "";
}

async function request(path, query, options) {
  // X-Requested-With keeps the browser's own login box away.
  const headers = { "X-Requested-With": "console", ...(authorization && { Authorization: authorization }) };
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const response = await fetch(`v1/${path}${search && "?"}${search}`, { headers, ...options });
  const result = await response.json();
  if (!response.ok) throw new Refusal(response.status, result.error);
  return result;
}

export const get = (path, query = {}) => request(path, query, { signal: AbortSignal.timeout(timeoutMs) });

// What changes something has no time limit, since giving up would not undo it.
export const post = (path, query, body) => request(path, query, { method: "POST", body });

export const ask = (operation, query) => get(`admin/${operation}`, query);

export const change = (operation, args) => post(`admin/${operation}`, {}, JSON.stringify(args));

export const messagesPath = (kind, name) => `${kind}s/${encodeURIComponent(name)}/messages`;
