// Talks to the server. Every URL is relative, so the app can be mounted under any prefix.

// One origin can hold several apps, and a token is for one of them.
const TOKEN_KEY = `treadle-token:${location.pathname.replace(/index\.html$/, "")}`;
const PATIENCE_MS = 30_000;

/** `status` is 0 if there was no answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Storage can be switched off, and the page then only forgets on a reload. */
export function stored(kind, key, value) {
  try {
    if (value === undefined) return window[kind].getItem(key);
    if (value === null) window[kind].removeItem(key);
    else window[kind].setItem(key, value);
  } catch {}
  return null;
}

let token = stored("sessionStorage", TOKEN_KEY);

export const hasToken = () => Boolean(token);

export function setToken(value) {
  token = value;
  stored("sessionStorage", TOKEN_KEY, value);
}

async function request(method, url, body) {
  const sent = token;
  const headers = { Authorization: `Bearer ${sent}`, "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(url, {
      method,
      body,
      headers,
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
  } catch {
    throw new ApiError(0, "The server does not answer.");
  }
  if (response.ok) return response;
  if (response.status === 401 && sent === token) dispatchEvent(new Event("treadle:refused"));
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const joint = path.includes("?") ? "&" : "?";
  return given.length ? `${path}${joint}${new URLSearchParams(given)}` : path;
}

/** A template tag that escapes what it is given: ids may hold anything. */
const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** That tag, for a URL about one task: an id names a task only together with its tenant. */
export const within =
  ({ tenant }) =>
  (...template) =>
    withQuery(path(...template), { tenant });

export const get = async (url, query) => (await request("GET", withQuery(url, query))).json();
export const getBlob = async (url, query) => (await request("GET", withQuery(url, query))).blob();

/** `json` is text, so that what a person typed is never rounded on its way. */
export const post = async (url, json = "{}") => (await request("POST", url, json)).json();

/** The first `wanted` items of a paged list, and whether it has more. */
export async function getItems(url, query, wanted) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(url, { ...query, cursor, limit: Math.min(1000, wanted - items.length) });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && items.length < wanted);
  return { items, hasMore: Boolean(cursor) };
}
