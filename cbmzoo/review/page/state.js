// What the page is showing, and the queue in which its requests wait their turn.
import { $, ask } from "./basics.js";

export const setting = await ask("setting");

export const now = {
  cases: [],
  place: 0, // The open case's position among them.
  view: null, // What the server last said about that case.
  image: 0, // The number of its image on the screen.
  opening: 0, // How many cases are on their way.
};

// An answer is about the case on the screen. While another is on its way, there is none.
export const canAnswer = () => Boolean(now.view) && !now.opening;

// A passing message. It goes with the next answer or case, unlike that of an unsaved answer.
export function say(text) {
  $("#message").hidden = !text;
  $("#message span").textContent = text ?? "";
  if (text) document.activeElement.closest(".row")?.scrollIntoView({ block: "nearest" });
}

let queue = Promise.resolve(), waiting = 0;

// Requests go one after another, so that no quick answer overtakes or replaces another.
export function inTurn(work) {
  const { dataset } = $("main");
  dataset.waiting = ++waiting;
  queue = queue.then(work).catch((error) => say(error.message)).then(() => (dataset.waiting = --waiting));
}
