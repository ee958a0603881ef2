// HTTP requests. URLs are relative, so they include the token that prefixes the page's path.

export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Send `body` (a Blob, or a value to encode as JSON) and return the decoded JSON, or the Blob of an image. */
export async function sendRequest(path, method = "GET", body = undefined) {
  const content = body instanceof Blob ? body : JSON.stringify(body);
  let response;
  try {
    response = await fetch(`api/${path}`, { method, body: content });
  } catch {
    throw new RequestError("The studio server does not respond. If it has stopped, start it again with the same command.", 0);
  }
  if (!response.ok) throw new RequestError(await response.text(), response.status);
  return response.headers.get("Content-Type") === "image/jpeg" ? response.blob() : response.json();
}
