// What every part of the page uses: elements and requests. No text is ever read as HTML.
export const $ = (selector, within = document) => within.querySelector(selector);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child));
  return element;
}

export const quiet = (text, tag = "span") => make(tag, { className: "quiet" }, text);
export const button = (text, onclick) => make("button", { onclick: () => void onclick() }, text);
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const points = (change) =>
  Math.abs(change) < 0.005 ? "0" : `${change > 0 ? "+" : ""}${(100 * change).toFixed(0)}`;

// A copied tab inherits sessionStorage, so a tab takes its name out of there while it is open.
export const caller = { tab: sessionStorage.tab ?? crypto.randomUUID() };
delete sessionStorage.tab;
addEventListener("pagehide", () => (sessionStorage.tab = caller.tab));

export const address = (path, params) => `${path}?${new URLSearchParams({ ...caller, ...params })}`;

async function request(path, body, params) {
  const options = body === undefined ? {} : { method: "POST", body };
  const response = await fetch(address(path, params), options).catch(() => null);
  if (response?.ok) return response;
  const failure = await response?.json().catch(() => null);
  if (response?.status >= 500) throw new Error("The server failed. Its terminal says why.");
  throw new Error(
    failure?.error ??
      "The server does not answer. Start cbmzoo serve again, and open the new address that it prints.",
  );
}

export const fetchJson = async (...parts) => (await request(...parts)).json();
export const fetchImageUrl = async (path) => URL.createObjectURL(await (await request(path)).blob());

export function show(image, source) {
  URL.revokeObjectURL(image.src);
  image.hidden = !source;
  if (source) image.src = source;
}
