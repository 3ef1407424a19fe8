// What makes a request safe to send again: an id of the page's own, and words for a failure.

/** `crypto.randomUUID` is missing where the page is served over plain HTTP. */
export function newId() {
  const hex = (byte) => byte.toString(16).padStart(2, "0");
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), hex).join("");
}

/** Whether the request may have taken effect, though it failed. */
export const isUnsure = ({ status }) => !status || status >= 500;

export function failure(error) {
  const { status, message } = error;
  if (status === 413)
    return `${message} Attach less, or start the server with a larger --max-body-bytes.`;
  return isUnsure(error) ? `${message} It is safe to send this again: it will count once.` : message;
}
