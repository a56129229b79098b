// The list of cases, with what each still lacks.
import { address, make, quiet } from "./basics.js";
import { closeDrawer, drawer, warn } from "./drawers.js";
import { current, settings } from "./state.js";

const isUnfinished = (entry) => entry.lacking_count > 0 || entry.lacks_diagnosis;
const FILTERS = {
  All: () => true,
  "Not begun": (entry) => !entry.reviewed,
  Unfinished: (entry) => entry.reviewed && isUnfinished(entry),
  Finished: (entry) => entry.reviewed && !isUnfinished(entry),
  Uploaded: (entry) => entry.uploaded,
};
let filter = "All";

function describeLacking(entry) {
  const more = entry.lacking_count - entry.lacking.length;
  const concepts = entry.lacking.join(", ").replaceAll("_", " ") + (more ? `, and ${more} more` : "");
  const parts = [concepts, entry.lacks_diagnosis && "your own diagnosis"].filter((part) => part);
  return parts.length ? `Lacks ${parts.join("; ")}.` : "Finished.";
}

// `open` and `remove` take a case's key.
export function showCases(open, remove) {
  const item = (entry) => {
    const marks = [entry.uploaded && "uploaded", entry.retrained_on ? "retrained on" : entry.trained_on && "trained on"];
    const askToRemove = () => warn(`Remove case ${entry.number}?`,
      "It leaves the list, your answers to it are taken back, and the review's copy of an uploaded image is deleted. Your own file stays.",
      "Remove", () => remove(entry.key));
    return make("li", { className: entry.reviewed && !isUnfinished(entry) ? "finished" : "" },
      make("button", { className: "open-case", ariaCurrent: entry.key === current.view?.key, onclick: () => (closeDrawer(), open(entry.key)) },
        make("img", { loading: "lazy", src: address(`case/${entry.key}/thumbnail`), alt: "" }),
        make("span", {}, make("b", {}, `Case ${entry.number} `), quiet(marks.filter((mark) => mark).join(", ")), quiet(describeLacking(entry), "div"))),
      entry.uploaded && make("button", { className: "remove", ariaLabel: `Remove case ${entry.number}`, onclick: askToRemove }, "Remove"));
  };
  const list = make("ul", { className: "cases" });
  const filters = Object.entries(FILTERS).map(([name, fits]) =>
    make("button", { name, onclick: () => choose(name) }, `${name}: ${current.cases.filter(fits).length}`));
  function choose(name) {
    filter = name;
    for (const button of filters) button.ariaPressed = button.name === name;
    list.replaceChildren();
    for (const entry of current.cases.filter(FILTERS[name])) list.append(item(entry));
  }
  choose(filter);
  drawer(`The cases, ${settings.order}`, make("div", { className: "tools filters" }, ...filters), list);
  list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "center" });
}
