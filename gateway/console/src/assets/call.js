// Sends HTTP requests to the console's server and converts failures to `RequestError`.

const REQUEST_TIMEOUT_MS = 10_000;

/** Header sent with every request, so that this tab acts only on the namespace that it displays. */
export const NAMESPACE_HEADER = { "copse-namespace": document.body.dataset.namespace ?? "" };

/** @typedef {{field: string, description: string}} FieldViolation */

export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status code, or 0 if there was no response.
   * @param {{reason?: string, fieldViolations?: FieldViolation[]}[]} details The `details` of `google.rpc.Status`.
   */
  constructor(message, status = 0, details = []) {
    super(message);
    /** True if the server rejected the request (4xx). If false, the change may or may not have been applied. */
    this.isRejected = status >= 400 && status < 500;
    this.reason = details.find((detail) => detail.reason)?.reason ?? "";
    this.violations = details.flatMap((detail) => detail.fieldViolations ?? []);
  }
}

/**
 * Returns the response body as text. Throws a `RequestError` on a timeout, a network error or an error status.
 * @param {string} url
 * @param {{method?: string, body?: URLSearchParams, headers?: Record<string, string>}} request
 * @returns {Promise<string>}
 */
export async function sendRequest(url, request = {}) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  let response;
  let text;
  try {
    response = await fetch(url, { ...request, headers: { ...request.headers, ...NAMESPACE_HEADER }, signal });
    text = await response.text();
  } catch {
    throw new RequestError(signal.aborted ? "Copse did not answer in 10 seconds" : "Copse cannot be reached");
  }
  if (response.ok) return text;
  if (response.status === 401) throw redirectToSignIn();
  // An error response from a proxy is not JSON.
  const status = response.headers.get("content-type") === "application/json" ? JSON.parse(text) : {};
  throw new RequestError(status.message ?? `the server answered ${response.status}`, response.status, status.details);
}

let hasRedirected = false;

/** Redirects to the sign-in form at most once, because a user with unsaved changes may cancel the navigation. */
function redirectToSignIn() {
  if (!hasRedirected) location.assign(`/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`);
  hasRedirected = true;
  return new RequestError("you are signed out. Sign in from another tab, and this one keeps your changes", 401);
}
