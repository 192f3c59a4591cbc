// Calls to the gateway that served this page.

const PASSING_CODES = ["unreachable", "unavailable", "overloaded"];
const LONGEST_BACKOFF_SECONDS = 8;
// Linux takes at most 128 KiB in one argument, and a profile can be more.
const LONGEST_ARGUMENT = 30_000;

class ServiceError extends Error {
  constructor(code, message = "", retryAfter = 0) {
    super(message);
    Object.assign(this, { code, retryAfter, passing: PASSING_CODES.includes(code) });
  }
}

// Gives {answer, timing} or {error}, and never throws. With no answer after `limit.ms`, the error has `limit.code`.
export async function call({ route, body }, key, limit, ...signals) {
  const started = performance.now();
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), limit.ms);
  const signal = AbortSignal.any([late.signal, ...signals]);
  const headers = body ? { "Content-Type": "application/json" } : {};
  // A header holds bytes, and fetch refuses any character above U+00FF.
  if (key.trim()) headers["X-API-Key"] = String.fromCharCode(...new TextEncoder().encode(key.trim()));
  let response, answer;
  try {
    response = await fetch(route, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
    answer = await response.json();
  } catch {
    return { error: new ServiceError(late.signal.aborted ? limit.code : codeWithoutBody(response)) };
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) {
    const retryAfter = Number(response.headers.get("Retry-After")) || 0;
    return { error: new ServiceError(answer?.code ?? codeWithoutBody(response), answer?.error, retryAfter) };
  }
  const parts = (response.headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g);
  const timing = [["total", performance.now() - started], ...[...parts].map(([, name, ms]) => [name, Number(ms)])];
  return { answer, timing };
}

// A proxy in front of the gateway answers with pages of its own.
function codeWithoutBody(response) {
  const codes = { 401: "unauthorized", 403: "forbidden", 413: "body_too_large", 429: "overloaded" };
  return codes[response?.status] ?? "unreachable";
}

export function retryDelayMs(error, earlierFailures) {
  return 1000 * Math.max(error.retryAfter, Math.min(2 ** earlierFailures, LONGEST_BACKOFF_SECONDS));
}

// The key stays off the clipboard. If its variable is not set, the shell stops and prints `keyReminder`.
export function asCurl(body, keyReminder) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = keyReminder ? ` -H "X-API-Key: \${ANAUME_API_KEY:?${keyReminder}}"` : "";
  const url = new URL("invocations", location.origin + location.pathname).href;
  const json = JSON.stringify(body);
  const data = json.length > LONGEST_ARGUMENT ? `@- <<'END'\n${json}\nEND` : quote(json);
  return `curl ${quote(url)}${key} -H 'Content-Type: application/json' -d ${data}`;
}
