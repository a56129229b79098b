// The rows of the concepts and of the reviewer's own diagnosis. They are built once, and hold still.
import { CONCEPT, DIAGNOSIS, answer, answersUnderWay, shownAnswers } from "./answers.js";
import { $, make, percent, points, quiet } from "./basics.js";
import { pick } from "./picker.js";
import { now, setting } from "./state.js";

const NOT_GIVEN = "Choose";

function buildRow(name, about, states) {
  const row = $("#row").content.firstElementChild.cloneNode(true);
  Object.assign(row, { about, states, choose: (state) => answer([[about, state]]) });
  row.dataset.name = name;
  $(".name", row).textContent = name.replaceAll("_", " ");
  for (const button of row.querySelectorAll("button:not(.state)")) {
    button.ariaLabel = `${button.textContent} ${name}`;
  }
  // The longest states lie unseen beneath the shown one, so that it has room whichever it is.
  const longest = (length) => states.toSorted((a, b) => length(b) - length(a)).slice(0, 4);
  const longestWord = (state) => Math.max(...state.split(" ").map((word) => word.length));
  const room = [NOT_GIVEN, ...longest((state) => state.length), ...longest(longestWord)].map((state) =>
    make("span", { className: "room", ariaHidden: true }, state));
  $(".state", row).append(make("span", { className: "shown" }), ...room);
  $(".state", row).onclick = () => pick(row);
  $(".confirm", row).onclick = () => row.choose(row.state);
  $(".clear", row).onclick = () => row.choose(null);
  return row;
}

export const conceptRows = setting.concepts.map(({ name, states, guessed }) => {
  const row = buildRow(name, CONCEPT + name, states);
  if (guessed) $(".name", row).append(quiet("model-labelled", "div"));
  return row;
});
const diagnosisRow = buildRow("Your own diagnosis", DIAGNOSIS, setting.classes);
for (const button of diagnosisRow.querySelectorAll(".confirm, .map")) button.classList.add("unused");
export const rows = [...conceptRows, diagnosisRow];
$("#concepts").append(...rows);
if (!conceptRows.length) {
  $("#concepts").prepend(make("p", {}, "This model has no concepts: it goes straight from the image to the diagnosis."));
}

export function renderRows() {
  const answers = now.view ? shownAnswers() : new Map(), underWay = answersUnderWay();
  const explanation = now.view?.explanation;
  rows.forEach((row, n) => {
    const guess = explanation?.concepts[n], isFirst = Boolean(guess) && explanation.check_next === guess.name;
    fillRow(row, answers.get(row.about), guess, isFirst, underWay.has(row.about));
  });
}

// `given` is the reviewer's answer, and `guess` is the model's, if it may be shown.
function fillRow(row, given, guess, isFirst, isSaving) {
  const state = given ?? (guess?.corrected ? guess.state_before : guess?.state);
  Object.assign(row, { state, chances: given || guess?.corrected ? null : guess?.probabilities });
  $(".shown", row).textContent = state ?? NOT_GIVEN;
  $(".state", row).ariaLabel = `${row.dataset.name}: ${state ?? NOT_GIVEN}`;
  row.classList.toggle("checked", Boolean(given) && !isSaving);
  row.classList.toggle("first", isFirst);
  // A disabled button would lose the keyboard's focus.
  $(".confirm", row).ariaDisabled = Boolean(given) || !state;
  $(".clear", row).ariaDisabled = !given;
  const remarks = isSaving ? [make("b", {}, "Saving…")] : remarksOn(given, guess, isFirst);
  $(".remarks", row).replaceChildren(...remarks);
  $(".remarks", row).title = remarks.map((remark) => remark.textContent).join(", ");
}

function remarksOn(given, guess, isFirst) {
  const remarks = [];
  if (given) remarks.push(make("b", {}, "Your answer"));
  if (isFirst) remarks.push(make("span", { className: "for" }, "Check this first"));
  if (!guess) return remarks;
  const before = `${guess.state_before}, ${percent(guess.probability_before)}`;
  const moved = guess.state !== guess.state_before || Math.abs(guess.probability - guess.probability_before) >= 0.01;
  const className = points(guess.effect) === "0" ? "" : guess.effect > 0 ? "for" : "against";
  if (!given) remarks.push(quiet(`${percent(guess.probability)} sure`));
  remarks.push(make("span", { className }, `effect ${points(guess.effect)}${guess.supported === false ? " ‡" : ""}`));
  if (!given && !guess.reliable) remarks.push(quiet("Model cannot tell"));
  if (given || moved) remarks.push(quiet(`${given ? "model:" : "was"} ${before}`));
  return remarks;
}
