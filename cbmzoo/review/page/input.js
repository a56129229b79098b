// The keyboard, and the guards that keep a stray key or tap from saving what was not meant.
import { $ } from "./basics.js";
import { pick } from "./picker.js";
import { rows } from "./rows.js";
import { showMessage } from "./state.js";
import { setDrawing } from "./viewer.js";

const SAME_SPOT_PIXELS = 16, SECOND_TAP_MS = 1500;
const MAY_REPEAT = "#next, #previous, #zoom-in, #zoom-out, input, a";
// A click on one of these changes what is under the finger, so a second tap would hit something else.
const UNCOVERS = "[role=option], .close, .open-case, .warned, #show-record, #show-cases, #messages button";
const CHANGES_AN_ANSWER = ".confirm, .clear, #undo, #reset, .warned, .remove, #messages button";
let lastUncoveringClick = null;

function isOffScreen(row) {
  const box = $(".state", row).getBoundingClientRect(), list = $("#concepts").getBoundingClientRect();
  const middle = (box.top + box.bottom) / 2;
  return middle < list.top || middle > list.bottom;
}

function isSecondTap(event) {
  if (event.detail > 1) return !event.target.closest(MAY_REPEAT);
  return event.detail === 1 && lastUncoveringClick && event.target.closest(CHANGES_AN_ANSWER) &&
    event.timeStamp - lastUncoveringClick.timeStamp < SECOND_TAP_MS &&
    Math.hypot(event.clientX - lastUncoveringClick.clientX, event.clientY - lastUncoveringClick.clientY) < SAME_SPOT_PIXELS;
}

addEventListener("click", (event) => {
  const row = event.target.closest(".row"), isByKey = event.detail === 0;
  // A key on a row that has been scrolled away only brings it back.
  const isUnseen = row && isByKey && isOffScreen(row);
  if (isUnseen) row.scrollIntoView({ block: "nearest" });
  if (isUnseen || isSecondTap(event) || event.target.closest("[aria-disabled=true]")) event.stopPropagation();
  else if (!isByKey && event.target.closest(UNCOVERS)) lastUncoveringClick = event;
}, true);

addEventListener("keydown", (event) => {
  if (event.repeat && ["Enter", " ", "Delete", "z"].includes(event.key) && !event.target.matches("#drawer input")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);

const buttonsOf = (row) => [...row.querySelectorAll("button")].filter((button) => button.checkVisibility({ visibilityProperty: true }));

function moveFocus(from, down, across) {
  const row = from.closest(".row");
  if (!row) return buttonsOf(rows[0])[0]?.focus();
  const buttons = buttonsOf(rows[rows.indexOf(row) + down] ?? row);
  const same = buttons.findIndex((button) => button.classList[0] === from.classList[0]);
  (buttons[Math.max(0, same) + across] ?? from).focus();
}

// On a new case the keyboard stays on its row, which is kept in view. Without one, the list starts at its top.
export function showFocusedRow() {
  const row = document.activeElement.closest(".row");
  if (row) row.scrollIntoView({ block: "nearest" });
  else if (!$("#picker").open) $("#concepts").scrollTop = 0;
}

// `step` opens the case that is that many places further in the list.
export function listenToKeys(step) {
  document.onkeydown = (event) => {
    const { key, target } = event, row = target.closest(".row"), hasModifier = event.ctrlKey || event.metaKey;
    const arrow = { ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] }[key];
    // A choice closes its dialog before its key arrives here.
    if (target.closest("dialog") || $("dialog[open]") || event.altKey) return;
    if (key === "PageDown" || key === "PageUp") step(key === "PageDown" ? 1 : -1);
    else if (target.matches("input[type=range]") || (target.id === "place" && key !== "ArrowDown")) return;
    else if (hasModifier && key === "z") $("#undo").click();
    else if (hasModifier) return;
    else if (arrow) moveFocus(target, ...arrow);
    else if (key === "Home") moveFocus(document.body);
    else if (row && key === "Delete") $(".clear", row).click();
    else if (row && key.length === 1 && key !== " ") (showFocusedRow(), pick(row, key));
    else if (key === "Escape") (showMessage(null), setDrawing(false));
    else return;
    event.preventDefault();
  };
}
