// The rows of the concepts and of the reviewer's own diagnosis. They are built once, and never move.
import { CONCEPT, DIAGNOSIS, answer, pendingAnswers, shownAnswers } from "./answers.js";
import { $, make, percent, points, quiet } from "./basics.js";
import { pick } from "./picker.js";
import { current, settings } from "./state.js";

const NO_ANSWER = "Choose";

function buildRow(name, question, states) {
  const row = $("#row").content.firstElementChild.cloneNode(true);
  Object.assign(row, { question, states, choose: (state) => answer([[question, state]]) });
  row.dataset.name = name;
  $(".name", row).textContent = name.replaceAll("_", " ");
  for (const button of row.querySelectorAll("button:not(.state)")) {
    button.ariaLabel = `${button.textContent} ${name}`;
  }
  // The longest states lie unseen beneath the shown one, so that it has room whichever it is.
  const longest = (length) => states.toSorted((a, b) => length(b) - length(a)).slice(0, 4);
  const longestWord = (state) => Math.max(...state.split(" ").map((word) => word.length));
  const room = [NO_ANSWER, ...longest((state) => state.length), ...longest(longestWord)].map((state) =>
    make("span", { className: "room", ariaHidden: true }, state));
  $(".state", row).append(make("span", { className: "shown" }), ...room);
  $(".state", row).onclick = () => pick(row);
  $(".confirm", row).onclick = () => row.choose(row.state);
  $(".clear", row).onclick = () => row.choose(null);
  return row;
}

export const conceptRows = settings.concepts.map(({ name, states, model_labelled }) => {
  const row = buildRow(name, CONCEPT + name, states);
  if (model_labelled) $(".name", row).append(quiet("model-labelled", "div"));
  return row;
});
const diagnosisRow = buildRow("Your own diagnosis", DIAGNOSIS, settings.classes);
for (const button of diagnosisRow.querySelectorAll(".confirm, .map")) button.classList.add("unused");
export const rows = [...conceptRows, diagnosisRow];
$("#concepts").append(...rows);
if (!conceptRows.length) {
  $("#concepts").prepend(make("p", {}, "This model has no concepts: it goes straight from the image to the diagnosis."));
}

export function renderRows() {
  const answers = current.view ? shownAnswers() : new Map(), pending = pendingAnswers();
  const explanation = current.view?.explanation;
  rows.forEach((row, n) => {
    const guess = explanation?.concepts[n], isCheckNext = Boolean(guess) && explanation.check_next === guess.name;
    fillRow(row, answers.get(row.question), guess, isCheckNext, pending.has(row.question));
  });
}

// `chosen` is the reviewer's answer, and `guess` is the model's, if it may be shown.
function fillRow(row, chosen, guess, isCheckNext, isSaving) {
  const state = chosen ?? (guess?.corrected ? guess.state_before : guess?.state);
  Object.assign(row, { state, probabilities: chosen || guess?.corrected ? null : guess?.probabilities });
  $(".shown", row).textContent = state ?? NO_ANSWER;
  $(".state", row).ariaLabel = `${row.dataset.name}: ${state ?? NO_ANSWER}`;
  row.classList.toggle("checked", Boolean(chosen) && !isSaving);
  row.classList.toggle("first", isCheckNext);
  // A disabled button would lose the keyboard's focus.
  $(".confirm", row).ariaDisabled = Boolean(chosen) || !state;
  $(".clear", row).ariaDisabled = !chosen;
  const remarks = isSaving ? [make("b", {}, "Saving…")] : remarksOn(chosen, guess, isCheckNext);
  $(".remarks", row).replaceChildren(...remarks);
  $(".remarks", row).title = remarks.map((remark) => remark.textContent).join(", ");
}

function remarksOn(chosen, guess, isCheckNext) {
  const remarks = [];
  if (chosen) remarks.push(make("b", {}, "Your answer"));
  if (isCheckNext) remarks.push(make("span", { className: "for" }, "Check this first"));
  if (!guess) return remarks;
  const before = `${guess.state_before}, ${percent(guess.probability_before)}`;
  const moved = guess.state !== guess.state_before || Math.abs(guess.probability - guess.probability_before) >= 0.01;
  const className = points(guess.effect) === "0" ? "" : guess.effect > 0 ? "for" : "against";
  if (!chosen) remarks.push(quiet(`${percent(guess.probability)} sure`));
  remarks.push(make("span", { className }, `effect ${points(guess.effect)}${guess.supported === false ? " ‡" : ""}`));
  if (!chosen && !guess.reliable) remarks.push(quiet("Model cannot tell"));
  if (chosen || moved) remarks.push(quiet(`${chosen ? "model:" : "was"} ${before}`));
  return remarks;
}
