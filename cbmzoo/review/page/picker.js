// A list of states to search. Moving and typing only mark one: Enter or a click chooses it.
import { $, make, percent } from "./basics.js";

const dialog = $("#picker"), search = $("#search"), list = $("#options");
const words = (text) => text.match(/[\p{L}\p{N}]+/gu) ?? [text];
let asked, shown, marked;

export function pick({ title, states, current, chances, typed = "", choose }) {
  asked = { states, current, chances, choose };
  $("#picker-title").textContent = title;
  search.value = typed;
  dialog.showModal();
  // A tablet's own keyboard would cover a short list.
  search.inputMode = states.length > 8 ? "text" : "none";
  search.focus();
  filter();
}

function filter() {
  const wanted = search.value.trim().toLowerCase();
  const fit = (state) => {
    // Only the starts of words count: "regular" must not find "irregular".
    const name = state.toLowerCase(), own = words(name);
    const hasAll = words(wanted).every((word) => own.some((one) => one.startsWith(word)));
    return [name === wanted, name.startsWith(wanted), hasAll].indexOf(true);
  };
  shown = asked.states.filter((state) => fit(state) >= 0).sort((a, b) => fit(a) - fit(b));
  const options = shown.map((state, place) =>
    make(
      "div",
      { id: `option-${place}`, role: "option", onclick: () => take(state) },
      make("span", {}, state),
      asked.chances && make("span", { className: "quiet", ariaHidden: true }, percent(asked.chances[state])),
    ),
  );
  list.replaceChildren(...(options.length ? options : ["No state has these words."]));
  // Enter alone never chooses among several, and never takes the model's guess.
  const fits = shown.map(fit);
  mark(wanted && (fits[0] === 0 || (fits[0] === 1 && fits[1] !== 1)) ? 0 : -1);
  list.children[shown.indexOf(asked.current)]?.classList.add("current");
}

function mark(place) {
  marked = Math.min(place, shown.length - 1);
  [...list.children].forEach((option, own) => (option.ariaSelected = own === marked));
  search.setAttribute("aria-activedescendant", marked < 0 ? "" : `option-${marked}`);
  list.children[marked]?.scrollIntoView({ block: "nearest" });
}

function take(state) {
  dialog.close();
  asked.choose(state);
}

search.oninput = filter;
search.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step || event.key === "Enter") event.preventDefault();
  if (step) mark(Math.max(0, marked < 0 && !search.value ? shown.indexOf(asked.current) : marked + step));
  else if (event.key === "Enter" && marked >= 0 && !event.isComposing) take(shown[marked]);
};
