// The model's diagnosis of the open case, or on a blind page whether the case is still blind.
import { $, make, percent, points, quiet } from "./basics.js";
import { now, setting } from "./state.js";

const line = (text, id = "") => make("p", { className: "quiet", id }, text);

export function renderDiagnosis() {
  const { view } = now;
  const parts = !view ? [!now.cases.length && "Upload an image to begin."] : view.explanation ? explained(view) : blinded(view);
  $("#diagnosis").replaceChildren(...parts.filter((part) => part));
}

function blinded(view) {
  const given = Object.entries(view.given).map(([name, value]) => `Given ${name}: ${value || "not known"}.`);
  const seen = view.record_shown ? "its record" : "the model's guesses about it";
  return [
    make("p", {}, view.is_blind ? "Your answers here count as blind." : `New answers to this case are not blind: you have seen ${seen}.`),
    line(["The model's guesses are hidden.", ...given, view.trained_on ? "It was trained on this case." : ""].join(" ")),
  ];
}

function explained(view) {
  const e = view.explanation, isStrange = e.familiar === false;
  const ranked = setting.classes.toSorted((a, b) => e.probabilities[b] - e.probabilities[a]);
  const [threshold] = Object.values(e.threshold), hasTwoClasses = ranked.length === 2;
  return [
    isStrange && make("h2", { id: "unfamiliar" }, setting.unfamiliar),
    make("h2", { className: isStrange ? "quiet" : "" },
      isStrange ? "It would say: " : "Diagnosis: ",
      make("span", { id: "label" }, e.label),
      e.label !== e.before.label && quiet(` (was ${e.before.label})`)),
    ...view.notes.map((note) => make("p", { className: "caution" }, note)),
    (hasTwoClasses || threshold !== undefined) && riskBar(e, setting.risk_of, threshold ?? 0.5),
    !hasTwoClasses && table(e, ranked.slice(0, 3)),
    !isStrange && e.candidates && line(`Candidates, which miss up to 1 case in 10: ${e.candidates.join(", ")}.`, "candidates"),
    ...e.given.map((one) => line(`Given ${one.name}: ${one.value ? `${one.value} (effect ${points(one.effect)})` : "not known"}`)),
    ranked.length > 3 && make("details", {}, quiet("The other diagnoses", "summary"), table(e, ranked.slice(3))),
    // The first note is about the threshold, which the bar shows.
    ...e.notes.slice(threshold === undefined ? 0 : 1).map((note) => line(note)),
  ];
}

const isCorrected = (e) => Object.keys(e.corrections).length > 0;

function riskBar(e, name, threshold) {
  const risk = e.probabilities[name], before = e.before.probabilities[name];
  const aim = setting.aim ? `, to aim at ${percent(setting.aim.value, 1).replace(".0", "")} ${setting.aim.score}` : "";
  const element = make("div", { id: "risk", className: e.label === name ? "called" : "" },
    make("p", {}, `Probability of “${name}”: `, make("b", { className: "now" }, percent(risk, 1)),
      isCorrected(e) && quiet(` (○ was ${percent(before, 1)})`)),
    make("div", { className: "bar", ariaHidden: true },
      make("span", { className: "fill" }), make("span", { className: "threshold" }),
      isCorrected(e) && make("span", { className: "before" })),
    make("p", { className: "rule quiet" }, `Called “${name}” at ${percent(threshold, 1)} or more${aim}`));
  for (const [property, share] of Object.entries({ risk, before, threshold })) {
    element.style.setProperty(`--${property}`, percent(share, 2));
  }
  return element;
}

function table(e, names) {
  return make("table", {}, ...names.map((name) => {
    const bar = make("span", {});
    bar.style.width = percent(e.probabilities[name], 1);
    return make("tr", {},
      make("th", {}, name),
      make("td", { className: "gauge" }, bar),
      make("td", { className: "now" }, percent(e.probabilities[name], 1)),
      isCorrected(e) && quiet(`was ${percent(e.before.probabilities[name], 1)}`, "td"));
  }));
}
