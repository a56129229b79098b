// The list of cases, with what each still lacks.
import { address, make, quiet } from "./basics.js";
import { closeDrawer, drawer, warn } from "./drawers.js";
import { now, setting } from "./state.js";

const isOpen = (one) => one.lacking_count > 0 || one.lacks_diagnosis;
const FILTERS = {
  All: () => true,
  "Not begun": (one) => !one.reviewed,
  Unfinished: (one) => one.reviewed && isOpen(one),
  Finished: (one) => one.reviewed && !isOpen(one),
  Uploaded: (one) => one.uploaded,
};
let filter = "All";

function lacks(one) {
  const more = one.lacking_count - one.lacking.length;
  const concepts = one.lacking.join(", ").replaceAll("_", " ") + (more ? `, and ${more} more` : "");
  const parts = [concepts, one.lacks_diagnosis && "your own diagnosis"].filter((part) => part);
  return parts.length ? `Lacks ${parts.join("; ")}.` : "Finished.";
}

// `open` and `remove` take a case's key.
export function showCases(open, remove) {
  const item = (one) => {
    const marks = [one.uploaded && "uploaded", one.learnt ? "answers learnt" : one.trained_on && "trained on"];
    const askToRemove = () => warn(`Remove case ${one.number}?`,
      "It leaves the list, your answers to it are taken back, and the review's copy of an uploaded image is deleted. Your own file stays.",
      "Remove", () => remove(one.key));
    return make("li", { className: one.reviewed && !isOpen(one) ? "finished" : "" },
      make("button", { className: "open-case", ariaCurrent: one.key === now.view?.key, onclick: () => (closeDrawer(), open(one.key)) },
        make("img", { loading: "lazy", src: address(`case/${one.key}/thumbnail`), alt: "" }),
        make("span", {}, make("b", {}, `Case ${one.number} `), quiet(marks.filter((mark) => mark).join(", ")), quiet(lacks(one), "div"))),
      one.uploaded && make("button", { className: "remove", ariaLabel: `Remove case ${one.number}`, onclick: askToRemove }, "Remove"));
  };
  const list = make("ul", { className: "cases" });
  const filters = Object.entries(FILTERS).map(([name, fits]) =>
    make("button", { name, onclick: () => choose(name) }, `${name}: ${now.cases.filter(fits).length}`));
  function choose(name) {
    filter = name;
    for (const button of filters) button.ariaPressed = button.name === name;
    list.replaceChildren();
    for (const one of now.cases.filter(FILTERS[name])) list.append(item(one));
  }
  choose(filter);
  drawer(`The cases, ${setting.order}`, make("div", { className: "tools filters" }, ...filters), list);
  list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "center" });
}
