// The HTTP API client, and the session state.

/** The latest responses of /api/about and /api/session. */
export const session = { about: null, visitor: null };

/** Return whether the current user has the editor role. */
export const canEdit = () => session.visitor.role === "editor";

// The token moves from the address bar to this origin's storage, which other ports cannot read.
const addressToken = new URLSearchParams(location.search).get("token");
if (addressToken) {
  localStorage.token = addressToken;
  history.replaceState(null, "", location.pathname + location.hash);
}

/** An error response, with its HTTP `status`. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Encode the truthy entries of `values` as URL parameters. */
export const toQueryString = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value));

/** GET `api/path` with the parameters `values`. Rejects with `ApiError`, or if `signal` aborts. */
export const getJson = (path, values = {}, signal) => request(`${path}?${toQueryString(values)}`, { signal });

/** Send `body` and the operator's name to `api/path`. Rejects with `ApiError`. */
export const sendJson = (path, body, method = "POST") =>
  request(path, {
    method,
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ by: localStorage.operator ?? "", ...body }),
  });

async function request(path, options) {
  const headers = new Headers(options.headers);
  if (localStorage.token) headers.set("authorization", `Bearer ${localStorage.token}`);
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.ok) return response.status === 204 ? null : response.json();
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("logged-out"));
  const { detail } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, detail ?? response.statusText);
}
