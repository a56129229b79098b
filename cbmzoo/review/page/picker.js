// A list of a row's states to search. Moving and typing only mark one: Enter or a click chooses it.
import { $, make, percent } from "./basics.js";
import { canAnswer, current } from "./state.js";

const dialog = $("#picker"), search = $("#search"), list = $("#options");
const words = (text) => text.match(/[\p{L}\p{N}]+/gu) ?? [text];
const normalise = (text) => text.toLowerCase().normalize("NFD").replace(/[\u0300-\u036f]/g, "");
const MARGIN = 6, WIDTH = 380;
let row, shown, marked;

// It opens while the next case is still on its way too, so that no letter is lost.
export function pick(chosenRow, typed = "") {
  if (!current.view) return;
  row = chosenRow;
  $("#picker-title").textContent = $(".name", row).firstChild.textContent;
  search.value = typed;
  dialog.showModal();
  // A tablet's own keyboard would cover a short list.
  search.inputMode = row.states.length > 8 ? "text" : "none";
  search.focus();
  filter();
  placeBesideRow();
}

// Once a case has opened, the list shows that case's probabilities.
export function refreshPicker() {
  if (dialog.open && current.view) filter();
  else dialog.close();
}

// The list opens under or over its row and never on it, so a second tap finds no state there.
function placeBesideRow() {
  const button = $(".state", row).getBoundingClientRect(), panel = $("#panel").getBoundingClientRect();
  const below = innerHeight - button.bottom - 2 * MARGIN, above = button.top - 2 * MARGIN;
  const width = Math.min(Math.max(WIDTH, button.width), panel.width - 2 * MARGIN);
  const left = Math.max(panel.left + MARGIN, button.right - width);
  Object.assign(dialog.style, { left: `${left}px`, width: `${width}px`, maxHeight: "none" });
  const opensDown = below >= Math.min(dialog.offsetHeight, above);
  Object.assign(dialog.style, {
    top: opensDown ? `${button.bottom + MARGIN}px` : "auto",
    bottom: opensDown ? "auto" : `${innerHeight - button.top + MARGIN}px`,
    maxHeight: `${opensDown ? below : above}px`,
  });
}

function filter() {
  const wanted = normalise(search.value.trim()), probabilities = canAnswer() && row.probabilities;
  const matchRank = (state) => {
    // Only the starts of words count: "regular" must not find "irregular".
    const name = normalise(state), nameWords = words(name);
    const hasAll = words(wanted).every((word) => nameWords.some((nameWord) => nameWord.startsWith(word)));
    return [name === wanted, name.startsWith(wanted), hasAll].indexOf(true);
  };
  shown = row.states.filter((state) => matchRank(state) >= 0).sort((a, b) => matchRank(a) - matchRank(b));
  const options = shown.map((state, place) =>
    make(
      "div",
      { id: `option-${place}`, role: "option", onclick: () => choose(state) },
      make("span", {}, state),
      probabilities && make("span", { className: "quiet", ariaHidden: true }, percent(probabilities[state])),
    ),
  );
  list.replaceChildren(...(options.length ? options : ["No state has these words."]));
  // Enter alone never chooses among several, and never takes the model's guess.
  const ranks = shown.map(matchRank);
  mark(wanted && (ranks[0] === 0 || (ranks[0] === 1 && ranks[1] !== 1)) ? 0 : -1);
  if (canAnswer()) list.children[shown.indexOf(row.state)]?.classList.add("current");
}

function mark(place) {
  marked = Math.min(place, shown.length - 1);
  [...list.children].forEach((option, index) => (option.ariaSelected = index === marked));
  search.setAttribute("aria-activedescendant", marked < 0 ? "" : `option-${marked}`);
  list.children[marked]?.scrollIntoView({ block: "nearest" });
}

function choose(state) {
  if (!canAnswer()) return;
  dialog.close();
  row.choose(state);
}

search.oninput = filter;
search.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step || event.key === "Enter") event.preventDefault();
  if (step) mark(Math.max(0, marked < 0 && !search.value ? shown.indexOf(row.state) : marked + step));
  else if (event.key === "Enter" && marked >= 0 && !event.isComposing) choose(shown[marked]);
};
