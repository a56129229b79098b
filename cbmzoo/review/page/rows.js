// The concepts' rows, which are built once and hold still, and the diagnosis.
import { $, make, percent, points } from "./basics.js";

export const NOT_GIVEN = "Choose";
const quiet = (text) => make("span", { className: "quiet" }, text);

export function buildRow(name, states) {
  const row = $("#row").content.firstElementChild.cloneNode(true);
  row.dataset.name = name;
  $(".name", row).textContent = name.replaceAll("_", "_\u200b");
  for (const button of row.querySelectorAll("button:not(.state)")) {
    button.ariaLabel = `${button.textContent} ${name}`;
  }
  // The longest states lie unseen beneath the shown one, so that it has room whichever it is.
  const longest = states.toSorted((a, b) => b.length - a.length).slice(0, 5);
  const room = longest.map((state) => make("span", { className: "room", ariaHidden: true }, state));
  $(".state", row).append(make("span", { className: "shown" }), ...room);
  return row;
}

// `answer` is the reviewer's, and `said` is what the model says of this concept, if it may be shown.
export function fillRow(row, answer, said, isFirst) {
  const state = answer ?? said?.state, remarks = [];
  Object.assign(row, { state, chances: answer ? null : said?.probabilities });
  $(".shown", row).textContent = state ?? NOT_GIVEN;
  $(".state", row).ariaLabel = `${row.dataset.name}: ${state ?? NOT_GIVEN}`;
  row.classList.toggle("checked", Boolean(answer));
  row.classList.toggle("first", Boolean(isFirst));
  // A disabled button would lose the keyboard's focus.
  $(".confirm", row).ariaDisabled = Boolean(answer) || !state;
  $(".clear", row).ariaDisabled = !answer;
  if (answer) remarks.push(make("b", {}, "Your answer"));
  if (isFirst) remarks.push(make("span", { className: "for" }, "Check this first"));
  if (said) {
    const before = `${said.state_before}, ${percent(said.probability_before)}`;
    const moved = said.state !== said.state_before || Math.abs(said.probability - said.probability_before) >= 0.01;
    const className = points(said.effect) === "0" ? "" : said.effect > 0 ? "for" : "against";
    if (!answer) remarks.push(quiet(`${percent(said.probability)} sure`));
    remarks.push(make("span", { className }, `effect ${points(said.effect)}${said.supported === false ? " ‡" : ""}`));
    if (!answer && !said.reliable) remarks.push(quiet("Model cannot tell"));
    if (answer || moved) remarks.push(quiet(`${answer ? "model:" : "was"} ${before}`));
  }
  $(".remarks", row).replaceChildren(...remarks);
  $(".remarks", row).title = remarks.map((remark) => remark.textContent).join(", ");
}

export function fillDiagnosis(view, setting) {
  const e = view.explanation, line = (text, id = "") => make("p", { className: "quiet", id }, text);
  if (!e) {
    const given = Object.entries(view.given).map(([name, value]) => `${name}: ${value || "not known"}.`);
    return $("#diagnosis").replaceChildren(line(["The model's guesses are hidden.", ...given].join(" ")));
  }
  const strange = e.familiar === false, changed = Object.keys(e.corrections).length > 0;
  const ranked = setting.classes.toSorted((a, b) => e.probabilities[b] - e.probabilities[a]);
  const table = (names) =>
    make("table", {}, ...names.map((name) => {
      const bar = make("span", {});
      bar.style.width = percent(e.probabilities[name], 1);
      return make("tr", {},
        make("th", {}, name),
        make("td", { className: "gauge" }, bar),
        make("td", { className: "now" }, percent(e.probabilities[name], 1)),
        changed && make("td", { className: "quiet" }, `was ${percent(e.before.probabilities[name], 1)}`));
    }));
  const rule = Object.entries(e.threshold).map(([name, p]) => ` ${name} is named from ${percent(p, 1)} on.`);
  const parts = [
    strange && make("h2", { id: "unfamiliar" }, setting.unfamiliar),
    make("h2", { className: strange ? "quiet" : "" },
      strange ? "It would say: " : "Diagnosis: ",
      make("span", { id: "label" }, e.label),
      e.label !== e.before.label && quiet(` (was ${e.before.label})`),
      quiet(rule.join(""))),
    table(ranked.slice(0, 3)),
    !strange && e.candidates && line(`Candidates, which miss up to 1 case in 10: ${e.candidates.join(", ")}.`, "candidates"),
    ...e.given.map((one) => line(`Given ${one.name}: ${one.value ? `${one.value} (effect ${points(one.effect)})` : "not known"}`)),
    ranked.length > 3 && make("details", {}, make("summary", { className: "quiet" }, "The other diagnoses"), table(ranked.slice(3))),
    ...e.notes.slice(rule.length).map((note) => line(note)),
  ];
  $("#diagnosis").replaceChildren(...parts.filter((part) => part));
}
