// The HTTP client. Routes are relative to the page, so that a proxy may add a path prefix.

const TOKEN_KEY = "rangesight.token";
const GET_TIMEOUT_MS = 20_000;
const FIELD_NAMES = { label: "Name", new: "Name", name: "Name", zones: "Zones" };

class ApiError extends Error {
  /** `status` is 0 if the service could not be reached. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const getToken = () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

/** Store `token` for this tab or, if `isPersistent`, on this device. Null removes it. */
export function setToken(token, isPersistent = false) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (token) (isPersistent ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

/** Throw an ApiError unless the service accepts `token`. The stored token is not changed. */
export async function verifyToken(token) {
  if (!/^[!-~]+$/.test(token)) throw new ApiError(401, "the token is wrong");
  try {
    await sendRequest("GET", "v1/cameras", { headers: { Authorization: `Bearer ${token}` } });
  } catch (error) {
    // 503 means that the token was accepted while the model is loading.
    if (error.status !== 503) throw error;
  }
}

/** A template tag that percent-encodes each value as one path segment or query value. */
export const encodeRoute = (parts, ...values) =>
  String.raw(parts, ...values.map(encodeURIComponent));

/** Return the URL of an image, download or WebSocket, none of which can send a header. */
export function buildUrl(route, query = {}) {
  const url = new URL(route, document.baseURI);
  url.search = new URLSearchParams(getToken() ? { ...query, token: getToken() } : query);
  return url.href;
}

export const getExampleThumbnailUrl = (label, id) =>
  buildUrl(encodeRoute`v1/classes/${label}/examples/${id}/thumbnail`);

/** The example count is in the query so that the browser reloads the image when it changes. */
export const getClassThumbnailUrl = ({ label, examples }) =>
  buildUrl(encodeRoute`v1/classes/${label}/thumbnail`, { examples });

/** Replace the field path of a validation error, such as `body.zones.bin: `, with a field name. */
function formatErrorDetail(detail) {
  return detail
    .replace(/^the form: /, "")
    .replace(/^(?:body|query|path)(?:\.(\w+)[^:]*)?: /, (_, field = "") =>
      field ? `${FIELD_NAMES[field] ?? field.replaceAll("_", " ")}: ` : "",
    );
}

/**
 * Send `body`, a Blob, a FormData or an object as JSON. Resolves to `{ data, etag }`, where `data`
 * is parsed JSON or an ArrayBuffer. Throws an ApiError.
 */
export async function sendRequest(method, route, { body, headers = {}, signal } = {}) {
  if (getToken()) headers = { Authorization: `Bearer ${getToken()}`, ...headers };
  if (body?.constructor === Object) {
    headers = { "Content-Type": "application/json", ...headers };
    body = JSON.stringify(body);
  }
  if (method === "GET") signal ??= AbortSignal.timeout(GET_TIMEOUT_MS);
  let response, data;
  try {
    response = await fetch(route, { method, headers, body, signal, cache: "no-store" });
    const isJson =
      response.headers.get("Content-Type")?.includes("json") && response.status !== 204;
    data = await (isJson ? response.json() : response.arrayBuffer());
  } catch {
    throw new ApiError(0, "the service cannot be reached");
  }
  if (response.ok) return { data, etag: response.headers.get("ETag") };
  const detail = data.detail ?? `the service responded with status ${response.status}`;
  throw new ApiError(response.status, formatErrorDetail(detail));
}

/** Send a request as `sendRequest` does, and resolve to the response's data alone. */
export const callApi = async (method, route, body) =>
  (await sendRequest(method, route, { body })).data;

export const fetchJson = (route) => callApi("GET", route);

/** Split a preview message into its JSON header and its bitmap, which may be null. */
export async function decodePreviewMessage(buffer) {
  const headerEnd = 4 + new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(4, headerEnd)));
  const jpeg = new Blob([new Uint8Array(buffer, headerEnd)], { type: "image/jpeg" });
  return { header, bitmap: jpeg.size ? await createImageBitmap(jpeg) : null };
}
