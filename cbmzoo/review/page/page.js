// Opens cases, draws the page, and ties its buttons to what they do.
import { BOX, answer, answersUnderWay, connect, renderUnsaved, shownAnswers, undo } from "./answers.js";
import { $, ask, caller, make, picture, show } from "./basics.js";
import { showCases } from "./case-list.js";
import { renderDiagnosis } from "./diagnosis.js";
import { askReviewer, showExport, showHelp, showRecord, showSimilar, warn, warnOfRecord } from "./drawers.js";
import { listenToKeys, showFocusedRow } from "./input.js";
import { renderLayers } from "./layers.js";
import { refreshPicker } from "./picker.js";
import { renderRows } from "./rows.js";
import { canAnswer, inTurn, now, say, setting } from "./state.js";
import { fit, setDrawing, whenBoxIsDrawn } from "./viewer.js";

// The address is new at each start, so a name that was chosen here never overrides --reviewer.
const CHOSEN_NAME = `reviewer:${location.pathname}`;

// `find` gives the key of the case, once all earlier requests are done.
function open(find, image) {
  $("main").ariaBusy = ++now.opening > 0;
  inTurn(async () => {
    say(null);
    const previous = now.view?.key;
    try {
      const key = await find();
      if (key) await load(key, image);
    } finally {
      $("main").ariaBusy = --now.opening > 0;
      setDrawing(false);
      render();
      refreshPicker();
      if (now.view?.key !== previous) showFocusedRow();
    }
  });
}

async function load(key, image) {
  // The place moves first, so that a case whose image has gone can be stepped over.
  now.place = now.cases.findIndex((one) => one.key === key);
  history.replaceState(null, "", `#${key}`);
  try {
    const view = await ask(`case/${key}`), number = image ?? view.images[0].number;
    const [source, shape] = await Promise.all([picture(`case/${key}/image/${number}`), ask(`case/${key}/shape/${number}`)]);
    await make("img", { src: source }).decode();
    show($("#image"), source);
    fit(shape);
    Object.assign(now, { view, image: number });
  } catch (error) {
    closeCase();
    throw error;
  }
}

function closeCase() {
  now.view = null;
  show($("#image"), null);
}

// Takes the server's list of cases, and returns the key of the one to go on with.
function takeList({ cases, resume }) {
  const key = now.cases[now.place]?.key;
  now.cases = cases;
  now.place = Math.max(0, cases.findIndex((one) => one.key === key));
  if (now.view && now.view.key !== cases[now.place]?.key) closeCase();
  return resume;
}

const listCases = async () => takeList(await ask("cases"));
const openKey = (key) => open(() => key);
const step = (by) => open(() => now.cases[now.place + by]?.key);

function reread() {
  inTurn(async () => {
    if (now.view) now.view = await ask(`case/${now.view.key}`);
    render();
  });
}

function render() {
  const { view } = now, answers = view ? shownAnswers() : new Map();
  if (view) now.cases[now.place].reviewed = view.reviewed;
  for (const part of [$("#case-tools"), $("#concepts")]) part.inert = !view;
  $("#undo").ariaDisabled = !view?.can_undo && !answersUnderWay().size;
  $("#reset").ariaDisabled = !answers.size;
  $("#remove-box").ariaDisabled = !answers.has(BOX + now.image);
  $("#views").replaceChildren(...(view?.images.length > 1 ? view.images : []).map(({ number }) =>
    make("button", { ariaPressed: number === now.image, onclick: () => open(() => view.key, number) }, `Image ${number + 1}`)));
  renderHeader();
  renderRows();
  renderDiagnosis();
  renderUnsaved();
  renderLayers();
}

function renderHeader() {
  const { cases, place } = now, field = $("#place");
  // An answer that is saved meanwhile must not replace a number that is being typed.
  if (!field.matches(".typing")) field.value = cases[place]?.number ?? "";
  $("#progress").textContent =
    `${cases.length && place + 1} of ${cases.length} · ${cases.filter((one) => one.reviewed).length} reviewed`;
  $("#reviewer").textContent = `Reviewer: ${caller.reviewer}`;
  $("#previous").ariaDisabled = place <= 0 && !now.opening;
  $("#next").ariaDisabled = place >= cases.length - 1 && !now.opening;
}

function upload(file) {
  if (!file) return;
  if (file.size > setting.most_upload_bytes) return say(`Cannot use ${file.name}: an upload may have 100 MiB.`);
  open(async () => {
    const found = await ask("upload", file, { name: file.name });
    await listCases();
    const { number } = now.cases.find((one) => one.key === found.key);
    if (found.is_copy) say(`That image is known already, by its pixels. Here it is case ${number}.`);
    return found.key;
  });
}

function removeUpload(key) {
  open(async () => {
    const resume = takeList(await ask(`case/${key}/remove`, ""));
    return now.view ? null : resume;
  });
}

function showOpenRecord() {
  if (!canAnswer()) return;
  const { key, record_shown: wasShown } = now.view;
  const goOn = () => (inTurn(() => showRecord(key)), reread());
  if (wasShown) goOn();
  else warnOfRecord(goOn);
}

async function exportAnswers() {
  if (setting.blind || !(await ask("cases")).has_other_reviewers) return showExport();
  warn("Export everyone's answers?",
    "The table has the other reviewers' answers, and the recorded diagnoses. The review notes that you saw those, so its cases are no longer blind for you.",
    "Export", () => inTurn(showExport));
}

function changeReviewer(name) {
  open(() => {
    caller.reviewer = sessionStorage[CHOSEN_NAME] = name;
    closeCase();
    return listCases();
  });
}

const clicks = {
  previous: () => step(-1),
  next: () => step(1),
  undo,
  // Only what is on the screen is taken back, and not what another tab has added since.
  reset: () => answer([...shownAnswers().keys()].map((about) => [about, null])),
  "remove-box": () => answer([[BOX + now.image, null]]),
  "show-cases": () => inTurn(async () => (await listCases(), render(), showCases(openKey, removeUpload))),
  "show-record": showOpenRecord,
  "show-similar": () => showSimilar(now.view.key),
  "show-help": showHelp,
  "choose-file": () => $("#file").click(),
  export: () => inTurn(exportAnswers),
  reviewer: () => askReviewer(caller.reviewer, changeReviewer),
};
for (const [id, handle] of Object.entries(clicks)) $(`#${id}`).onclick = () => void handle();
for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();
$("#message button").onclick = () => say(null);
$("#file").onchange = ({ target }) => (upload(target.files[0]), (target.value = ""));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => (event.preventDefault(), upload(event.dataTransfer.files[0]));
whenBoxIsDrawn((box) => answer([[BOX + now.image, box]]));
listenToKeys(step);
connect(render, reread, openKey);

// A typed number counts only with Enter. Leaving the field puts the open case's number back.
$("#place").oninput = ({ target }) => target.classList.add("typing");
$("#place").onblur = ({ target }) => (target.classList.remove("typing"), renderHeader());
$("#place").onfocus = ({ target }) => target.select();
$("#place").onkeydown = ({ key, target }) => {
  if (["Enter", "PageDown", "PageUp"].includes(key)) target.classList.remove("typing");
  if (key !== "Enter") return;
  const wanted = now.cases.find(({ number }) => number === Number(target.value));
  if (wanted) openKey(wanted.key);
  else say(`There is no case ${target.value} in this list. Cases shows the numbers.`);
};

caller.reviewer = sessionStorage[CHOSEN_NAME] ?? setting.reviewer;
document.body.toggleAttribute("data-blind", setting.blind);
document.body.toggleAttribute("data-regions", setting.regions);
$("#title").textContent = setting.title;
$("#notice").textContent = setting.notice;
open(async () => {
  const resume = await listCases();
  return now.cases.find((one) => `#${one.key}` === location.hash)?.key ?? resume;
});
