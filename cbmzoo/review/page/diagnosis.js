// The model's diagnosis of the open case, or on a blind page whether the case is still blind.
import { $, make, percent, points, quiet } from "./basics.js";
import { current, settings } from "./state.js";

const line = (text, id = "") => make("p", { className: "quiet", id }, text);

export function renderDiagnosis() {
  const { view } = current;
  const parts = !view ? [!current.cases.length && "Upload an image to begin."] : view.explanation ? explanationParts(view) : blindParts(view);
  $("#diagnosis").replaceChildren(...parts.filter((part) => part));
}

function blindParts(view) {
  const given = Object.entries(view.given).map(([name, value]) => `Given ${name}: ${value || "not known"}.`);
  const seen = view.record_shown ? "its record" : "the model's guesses about it";
  return [
    make("p", {}, view.is_blind ? "Your answers here count as blind." : `New answers to this case are not blind: you have seen ${seen}.`),
    line(["The model's guesses are hidden.", ...given, view.trained_on ? "It was trained on this case." : ""].join(" ")),
  ];
}

function explanationParts(view) {
  const { explanation } = view, isUnfamiliar = explanation.familiar === false;
  // The positive class comes first, and then the likeliest.
  const rank = (name) => (name === explanation.positive ? 2 : explanation.probabilities[name]);
  const ranked = settings.classes.toSorted((a, b) => rank(b) - rank(a));
  const [threshold] = Object.values(explanation.threshold), hasTwoClasses = ranked.length === 2;
  return [
    isUnfamiliar && make("h2", { id: "unfamiliar" }, settings.unfamiliar),
    make("h2", { className: isUnfamiliar ? "quiet" : "" },
      isUnfamiliar ? "It would say: " : "Diagnosis: ",
      make("span", { id: "label" }, explanation.label),
      explanation.label !== explanation.before.label && quiet(` (was ${explanation.before.label})`)),
    ...view.notes.map((note) => make("p", { className: "caution" }, note)),
    (hasTwoClasses || threshold !== undefined) && riskBar(explanation, settings.risk_of, threshold ?? 0.5),
    !hasTwoClasses && table(explanation, ranked.slice(0, 3)),
    (explanation.concepts.length > 0 || explanation.given.length > 0) && line(`Effects are points added to the probability of “${explanation.effects_on}”.`, "effects-on"),
    !isUnfamiliar && explanation.candidates && line(`Candidates, which miss up to 1 case in 10: ${explanation.candidates.join(", ")}.`, "candidates"),
    ...explanation.given.map((input) => line(`Given ${input.name}: ${input.value ? `${input.value} (effect ${points(input.effect)})` : "not known"}`)),
    ranked.length > 3 && make("details", {}, quiet("The other diagnoses", "summary"), table(explanation, ranked.slice(3))),
    // The first note is about the threshold, which the bar shows.
    ...explanation.notes.slice(threshold === undefined ? 0 : 1).map((note) => line(note)),
  ];
}

const isCorrected = (explanation) => Object.keys(explanation.corrections).length > 0;

function riskBar(explanation, name, threshold) {
  const risk = explanation.probabilities[name], before = explanation.before.probabilities[name];
  const aim = settings.aim ? `, to aim at ${percent(settings.aim.value, 1).replace(".0", "")} ${settings.aim.score}` : "";
  const element = make("div", { id: "risk", className: explanation.label === name ? "called" : "" },
    make("p", {}, `Probability of “${name}”: `, make("b", { className: "now" }, percent(risk, 1)),
      isCorrected(explanation) && quiet(` (○ was ${percent(before, 1)})`)),
    make("div", { className: "bar", ariaHidden: true },
      make("span", { className: "fill" }), make("span", { className: "threshold" }),
      isCorrected(explanation) && make("span", { className: "before" })),
    make("p", { className: "rule quiet" }, `Called “${name}” at ${percent(threshold, 1)} or more${aim}`));
  for (const [property, share] of Object.entries({ risk, before, threshold })) {
    element.style.setProperty(`--${property}`, percent(share, 2));
  }
  return element;
}

function table(explanation, names) {
  return make("table", {}, ...names.map((name) => {
    const bar = make("span", {});
    bar.style.width = percent(explanation.probabilities[name], 1);
    return make("tr", {},
      make("th", {}, name),
      make("td", { className: "gauge" }, bar),
      make("td", { className: "now" }, percent(explanation.probabilities[name], 1)),
      isCorrected(explanation) && quiet(`was ${percent(explanation.before.probabilities[name], 1)}`, "td"));
  }));
}
