// What the page is showing, and the queue in which its requests wait their turn.
import { $, fetchJson } from "./basics.js";

export const settings = await fetchJson("settings");

export const current = {
  cases: [],
  place: 0, // The open case's position in `cases`.
  view: null, // What the server last said about that case.
  image: 0, // The number of its image on the screen.
  opening: 0, // How many cases are still loading.
};

// An answer is about the case on the screen. While another is loading, there is none.
export const canAnswer = () => Boolean(current.view) && !current.opening;

// A temporary message. The next answer or case clears it, unlike the notice of an unsaved answer.
export function showMessage(text) {
  $("#message").hidden = !text;
  $("#message span").textContent = text ?? "";
  if (text) document.activeElement.closest(".row")?.scrollIntoView({ block: "nearest" });
}

let queue = Promise.resolve(), waiting = 0;

// Requests go one after another, so that no quick answer overtakes or replaces another.
export function enqueue(work) {
  const { dataset } = $("main");
  dataset.waiting = ++waiting;
  queue = queue.then(work).catch((error) => showMessage(error.message)).then(() => (dataset.waiting = --waiting));
}
