// Calls to the gateway that served this page.

export class ServiceError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export async function call(route, body, key, signal) {
  const started = performance.now();
  const headers = body ? { "Content-Type": "application/json" } : {};
  // A header holds bytes, and fetch refuses any character above U+00FF.
  if (key) headers["X-API-Key"] = String.fromCharCode(...new TextEncoder().encode(key));
  let response, content;
  try {
    response = await fetch(route, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
    content = await response.json();
  } catch {
    signal.throwIfAborted();
    throw new ServiceError("unreachable", response ? `HTTP ${response.status}` : "");
  }
  signal.throwIfAborted();
  if (!response.ok) throw new ServiceError(content.code, content.error ?? `HTTP ${response.status}`);
  const parts = (response.headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g);
  const timing = [["total", performance.now() - started], ...[...parts].map(([, name, ms]) => [name, Number(ms)])];
  return { content, timing };
}

export function asCurl(body, keyed) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = keyed ? ' -H "X-API-Key: $ANAUME_API_KEY"' : "";
  const url = new URL("invocations", location.origin + location.pathname).href;
  return `curl ${quote(url)}${key} -H 'Content-Type: application/json' -d ${quote(JSON.stringify(body))}`;
}
