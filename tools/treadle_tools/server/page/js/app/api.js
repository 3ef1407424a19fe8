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
let holder = null;

export const hasToken = () => Boolean(token);

/** Who is signed in, as `/me` tells. It is known before any view is shown. */
export const principal = () => holder;
export const can = (permission) => holder?.can.includes(permission) ?? false;

export function setToken(value) {
  token = value;
  holder = null;
  stored("sessionStorage", TOKEN_KEY, value);
}

/** Asks who holds `given`, and keeps it as the token. Gives false if the server refuses it. */
export async function signIn(given = token) {
  const before = token;
  try {
    const found = await (await request("GET", "me", undefined, { bearer: given })).json();
    if (token !== before) return false; // somebody has signed out, or in, meanwhile
    setToken(given);
    holder = found;
    return true;
  } catch (error) {
    if (error.status === 401) return false;
    throw error;
  }
}

/** Gives the response. A `signal` takes the place of the time limit, as a stream needs. */
export async function request(method, url, body, options = {}) {
  const { signal = AbortSignal.timeout(PATIENCE_MS), bearer = token } = options;
  const headers = { Authorization: `Bearer ${bearer}`, "Content-Type": "application/json" };
  Object.assign(headers, options.headers);
  let response;
  try {
    response = await fetch(url, { method, body, headers, signal });
  } catch {
    throw new ApiError(0, "The server does not answer.");
  }
  if (response.ok) return response;
  if (response.status === 401 && token && bearer === token)
    dispatchEvent(new Event("treadle:refused"));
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
export async function post(url, json = "{}") {
  const response = await request("POST", url, json);
  return response.status === 204 ? null : response.json();
}

/** The first `wanted` items of a paged list, whether it has more and, if asked for, its total. */
export async function getItems(url, query, wanted) {
  const ask = (more, limit) => get(url, { ...query, ...more, limit: Math.min(1000, limit) });
  let page = await ask({}, wanted);
  const { items, total } = page;
  while (page.next_cursor && items.length < wanted) {
    page = await ask({ cursor: page.next_cursor, total: null }, wanted - items.length);
    items.push(...page.items);
  }
  return { items, total, hasMore: Boolean(page.next_cursor) };
}
