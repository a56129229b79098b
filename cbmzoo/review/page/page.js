// The page's state, and what each click and key does to it.
import { $, ask, caller, make, percent, picture, say, show } from "./basics.js";
import { askReviewer, drawer, showCases, showExport, showRecord, showSimilar } from "./drawers.js";
import { pick } from "./picker.js";
import { buildRow, fillDiagnosis, fillRow } from "./rows.js";
import { fit, setDrawing, whenBoxIsDrawn } from "./viewer.js";

const setting = await ask("setting"), main = $("main");
const DIAGNOSIS_MAP = setting.concepts.length;
let cases = [], place = 0, view = null, number = 0, map = null;
let queue = Promise.resolve(), opening = 0, waiting = 0, layers = 0;

// Requests go one after another, so that no quick answer overtakes or replaces another.
function inTurn(work) {
  main.dataset.waiting = ++waiting;
  queue = queue.then(work).catch((error) => say(error.message)).then(() => (main.dataset.waiting = --waiting));
}

// An answer is about the case on the screen. While another is on its way, there is none.
function answer(action, then) {
  if (opening || !view) return;
  const { key } = view;
  inTurn(async () => {
    say(null);
    render(await ask(`case/${key}`, JSON.stringify({ ...action, seen: view.corrections })));
    if (view.was_stale) say("That was not saved, because another tab has answered this since. Its answer is shown now.");
    then?.();
  });
}

// `find` gives the key of the case, once all earlier requests are done.
function open(find, image) {
  main.ariaBusy = ++opening > 0;
  inTurn(async () => {
    say(null);
    const previous = view?.key;
    try {
      const key = await find();
      if (key) await load(key, image);
      else if (!view) $("#diagnosis").replaceChildren("Upload an image to begin.");
    } finally {
      main.ariaBusy = --opening > 0;
      renderHeader();
      $("#panel").inert = !view;
      if (view?.key !== previous) $("#concepts").scrollTop = 0;
    }
  });
}

async function load(key, image) {
  // The place moves first, so that a case whose image has gone can be stepped over.
  place = cases.findIndex((one) => one.key === key);
  history.replaceState(null, "", `#${key}`);
  try {
    const next = await ask(`case/${key}`);
    number = image ?? next.images[0].number;
    const [source, shape] = await Promise.all([picture(`case/${key}/image/${number}`), ask(`case/${key}/shape/${number}`)]);
    await make("img", { src: source }).decode();
    show($("#image"), source);
    fit(shape);
    render(next);
  } catch (error) {
    view = null;
    show($("#image"), null);
    $("#diagnosis").replaceChildren();
    for (const row of [...rows, ownRow]) fillRow(row);
    throw error;
  } finally {
    setDrawing(false);
    renderLayers();
  }
}

async function listCases() {
  const found = await ask("cases");
  cases = found.cases;
  return found.resume;
}

function render(next) {
  view = next;
  Object.assign(cases[place], { reviewed: view.reviewed, checked: view.checked });
  const e = view.explanation, answers = new Map(Object.entries(view.corrections));
  rows.forEach((row, n) => fillRow(row, answers.get(row.dataset.name), e?.concepts[n], e?.check_next === row.dataset.name));
  fillRow(ownRow, view.diagnosis);
  fillDiagnosis(view, setting);
  $("#undo").ariaDisabled = !view.can_undo;
  $("#reset").ariaDisabled = !view.reviewed;
  $("#remove-box").ariaDisabled = !shownImage().box;
  $("#views").replaceChildren(...(view.images.length > 1 ? view.images : []).map((image) =>
    make("button", { ariaPressed: image.number === number, onclick: () => open(() => view.key, image.number) }, `Image ${image.number + 1}`)));
  renderHeader();
}

const shownImage = () => view.images.find((image) => image.number === number);

function renderHeader() {
  $("#place").value = cases.length ? place + 1 : "";
  $("#total").textContent = cases.length;
  $("#progress").textContent = `${cases.filter((one) => one.reviewed).length} reviewed`;
  $("#reviewer").textContent = `Reviewer: ${caller.reviewer}`;
  $("#previous").ariaDisabled = place <= 0;
  $("#next").ariaDisabled = place >= cases.length - 1;
}

// Overlays come when they are ready, and are dropped if the page has moved on by then.
async function renderLayers() {
  const own = ++layers, caption = $("#caption"), path = `case/${view?.key}`;
  const write = (text, fails = false) => own === layers && Object.assign(caption, { textContent: text, className: fails ? "fails" : "" });
  const lay = async (image, what) => {
    const source = await picture(`${path}/${what}`);
    if (own === layers) show(image, source);
  };
  for (const image of [$("#heat"), $("#outline")]) show(image, null);
  [...rows.map((row) => $(".map", row)), $("#diagnosis-map")].forEach((button, n) => (button.ariaPressed = n === map));
  write("");
  if (!view) return;
  try {
    if (setting.regions && $("#show-outline").checked && (shownImage().marked || !setting.blind)) {
      write(shownImage().marked ? "" : "Blue: the region that the model found itself.");
      await lay($("#outline"), `outline/${number}`);
    }
    if (map === null || own !== layers) return;
    const name = setting.concepts[map]?.name ?? "the diagnosis";
    write(`Where the model decides ${name}. Checking this map…`);
    await lay($("#heat"), `heat/${number}/${map}`);
    if (own !== layers) return;
    const check = await ask(`${path}/check/${map}`);
    const [moved, atRandom] = [check.moved, check.at_random].map((share) => percent(share, 1).slice(0, -1));
    write(`${check.passes ? "" : "This map fails its check. "}Where the model decides ${name} (${check.answer}). ` +
      `Hiding it moves that by ${moved} points, and hiding at random by ${atRandom}.`, !check.passes);
  } catch (error) {
    write(error.message, true);
  }
}

function toggleMap(which) {
  map = map === which ? null : which;
  renderLayers();
}

function wired(name, states, ordered, action) {
  const row = buildRow(name, states);
  const listed = ordered || states.length <= 8 ? states : states.toSorted((a, b) => a.localeCompare(b));
  row.choose = (typed) => {
    if (opening || !view) return;
    pick({ title: name, states: listed, current: row.state, chances: row.chances, typed, choose: (state) => answer(action(state)) });
  };
  $(".state", row).onclick = () => row.choose("");
  $(".confirm", row).onclick = () => answer(action(row.state));
  $(".clear", row).onclick = () => answer(action(null));
  return row;
}

const rows = setting.concepts.map(({ name, states, ordinal, guessed }, n) => {
  const row = wired(name, states, ordinal, (state) => ({ concepts: { [name]: state } }));
  if (guessed) $(".name", row).append(make("div", { className: "quiet" }, "model-labelled"));
  $(".map", row).onclick = () => toggleMap(n);
  return row;
});
const ownRow = wired("Your own diagnosis", setting.classes, false, (diagnosis) => ({ diagnosis }));
for (const button of ownRow.querySelectorAll(".confirm, .map")) button.classList.add("unused");
$("#concepts").append(...rows, ownRow);
if (!rows.length) $("#concepts").prepend(make("p", {}, "This model has no concepts: it goes straight from the image to the diagnosis."));

const step = (by) => open(() => cases[place + by]?.key);

function upload(file) {
  if (!file) return;
  if (file.size > setting.most_upload_bytes) return say(`Cannot use ${file.name}: an upload may have 100 MiB.`);
  let isCopy = false;
  open(async () => {
    const found = await ask("upload", file, { name: file.name });
    await listCases();
    isCopy = found.is_copy;
    return found.key;
  });
  inTurn(() => isCopy && say(`That image is a copy of one that is known already: case ${place + 1}.`));
}

const clicks = {
  previous: () => step(-1),
  next: () => step(1),
  undo: () => answer({ undo: true }, () => setting.regions && renderLayers()),
  // Only what is on the screen is taken back, and not what another tab has added since.
  reset: () => answer({
    concepts: Object.fromEntries(Object.keys(view.corrections).map((name) => [name, null])),
    boxes: Object.fromEntries(view.images.filter((image) => image.box).map((image) => [image.number, null])),
    ...(view.diagnosis && { diagnosis: null }),
  }, () => setting.regions && renderLayers()),
  "remove-box": () => answer({ boxes: { [number]: null } }, renderLayers),
  "diagnosis-map": () => toggleMap(DIAGNOSIS_MAP),
  "show-outline": renderLayers,
  "show-cases": () => inTurn(async () => (await listCases(), showCases(cases, view?.key, setting, (key) => open(() => key)))),
  "show-record": () => inTurn(() => showRecord(view.key)),
  "show-similar": () => showSimilar(view.key),
  "show-help": () => drawer("Help", $("#help").content.cloneNode(true)),
  "choose-file": () => $("#file").click(),
  export: () => inTurn(showExport),
  reviewer: () => askReviewer(caller.reviewer, (name) => open(() => {
    caller.reviewer = sessionStorage.reviewer = name;
    return listCases();
  })),
};
for (const [id, handle] of Object.entries(clicks)) $(`#${id}`).onclick = () => void handle();
for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();
$("#message button").onclick = () => say(null);
$("#file").onchange = ({ target }) => (upload(target.files[0]), (target.value = ""));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => (event.preventDefault(), upload(event.dataTransfer.files[0]));
whenBoxIsDrawn((box) => answer({ boxes: { [number]: box } }, renderLayers));

// A typed number counts only with Enter. Leaving the field puts the open case's number back.
$("#place").onblur = renderHeader;
$("#place").onfocus = ({ target }) => target.select();
$("#place").onkeydown = ({ key, target }) => {
  if (key !== "Enter") return;
  const wanted = cases[Number(target.value) - 1];
  if (wanted) open(() => wanted.key);
  else say(`There is no case ${target.value}. Give a number from 1 to ${cases.length}.`);
};

// The second click of a double click may land on something new, so it changes nothing.
addEventListener("click", (event) => {
  const repeats = event.detail > 1 && !event.target.closest("#next, #previous, #zoom-in, #zoom-out, input, a");
  // An answer that is still on its way may be about to enable Undo or Take back.
  const off = event.target.closest(waiting ? "[aria-disabled=true]:not(#undo, .clear)" : "[aria-disabled=true]");
  if (repeats || off) event.stopPropagation();
}, true);
addEventListener("keydown", (event) => {
  if (event.repeat && ["Enter", " ", "Delete", "z"].includes(event.key) && !event.target.matches("#drawer input")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);

function moveFocus(from, down, across) {
  const all = [...rows, ownRow], usable = (row) => [...row.querySelectorAll("button")].filter((b) => b.checkVisibility({ visibilityProperty: true }));
  const row = from.closest(".row");
  if (!row) return usable(all[0])[0].focus();
  const buttons = usable(all[all.indexOf(row) + down] ?? row);
  const same = buttons.findIndex((button) => button.classList[0] === from.classList[0]);
  (buttons[Math.max(0, same) + across] ?? from).focus();
}

document.onkeydown = (event) => {
  const { key, target } = event, row = target.closest(".row"), held = event.ctrlKey || event.metaKey;
  const arrow = { ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] }[key];
  // A choice closes its dialog before its key arrives here.
  if (target.closest("dialog") || $("dialog[open]") || event.altKey) return;
  if (key === "PageDown" || key === "PageUp") step(key === "PageDown" ? 1 : -1);
  else if (target.matches("input[type=range]") || (target.id === "place" && key !== "ArrowDown")) return;
  else if (held && key === "z") $("#undo").click();
  else if (held) return;
  else if (arrow) moveFocus(target, ...arrow);
  else if (row && key === "Delete") $(".clear", row).click();
  else if (row && key.length === 1 && key !== " ") row.choose(key);
  else if (key === "Escape") (say(null), setDrawing(false));
  else return;
  event.preventDefault();
};

caller.reviewer = sessionStorage.reviewer ?? setting.reviewer;
document.body.toggleAttribute("data-blind", setting.blind);
document.body.toggleAttribute("data-regions", setting.regions);
$("#title").textContent = setting.title;
$("#notice").textContent = setting.notice;
for (const [colour, meaning] of Object.entries(setting.legend)) {
  $("#legend").append(make("i", {}), meaning);
  $("#legend").lastElementChild.style.background = colour;
}
open(async () => {
  const resume = await listCases();
  return cases.find((one) => `#${one.key}` === location.hash)?.key ?? resume;
});
