// Opens cases, draws the page, and ties its buttons to what they do.
import { BOX, answer, pendingAnswers, connect, renderUnsaved, shownAnswers, undo } from "./answers.js";
import { $, fetchJson, caller, make, fetchImageUrl, show } from "./basics.js";
import { showCases } from "./case-list.js";
import { renderDiagnosis } from "./diagnosis.js";
import { askReviewer, showExport, showHelp, showRecord, showSimilar, warn, warnOfRecord } from "./drawers.js";
import { listenToKeys, showFocusedRow } from "./input.js";
import { renderLayers } from "./layers.js";
import { refreshPicker } from "./picker.js";
import { renderRows } from "./rows.js";
import { canAnswer, enqueue, current, showMessage, settings } from "./state.js";
import { fit, setDrawing, whenBoxIsDrawn } from "./viewer.js";

// The address is new at each start, so a name that was chosen here never overrides --reviewer.
const CHOSEN_NAME = `reviewer:${location.pathname}`;

// `find` gives the key of the case, once all earlier requests are done.
function open(find, image) {
  $("main").ariaBusy = ++current.opening > 0;
  enqueue(async () => {
    showMessage(null);
    const previous = current.view?.key;
    try {
      const key = await find();
      if (key) await load(key, image);
    } finally {
      $("main").ariaBusy = --current.opening > 0;
      setDrawing(false);
      render();
      refreshPicker();
      if (current.view?.key !== previous) showFocusedRow();
    }
  });
}

async function load(key, image) {
  // The place moves first, so that a case whose image has gone can be stepped over.
  current.place = current.cases.findIndex((entry) => entry.key === key);
  history.replaceState(null, "", `#${key}`);
  try {
    const view = await fetchJson(`case/${key}`), number = image ?? view.images[0].number;
    const [source, shape] = await Promise.all([fetchImageUrl(`case/${key}/image/${number}`), fetchJson(`case/${key}/shape/${number}`)]);
    await make("img", { src: source }).decode();
    show($("#image"), source);
    fit(shape);
    Object.assign(current, { view, image: number });
  } catch (error) {
    closeCase();
    throw error;
  }
}

function closeCase() {
  current.view = null;
  show($("#image"), null);
}

// Takes the server's list of cases, and returns the key of the one to go on with.
function setCaseList({ cases, resume }) {
  const key = current.cases[current.place]?.key;
  current.cases = cases;
  current.place = Math.max(0, cases.findIndex((entry) => entry.key === key));
  if (current.view && current.view.key !== cases[current.place]?.key) closeCase();
  return resume;
}

const listCases = async () => setCaseList(await fetchJson("cases"));
const openKey = (key) => open(() => key);
const step = (by) => open(() => current.cases[current.place + by]?.key);

function reread() {
  enqueue(async () => {
    if (current.view) current.view = await fetchJson(`case/${current.view.key}`);
    render();
  });
}

function render() {
  const { view } = current, answers = view ? shownAnswers() : new Map();
  if (view) current.cases[current.place].reviewed = view.reviewed;
  for (const part of [$("#case-tools"), $("#concepts")]) part.inert = !view;
  $("#undo").ariaDisabled = !view?.can_undo && !pendingAnswers().size;
  $("#reset").ariaDisabled = !answers.size;
  $("#remove-box").ariaDisabled = !answers.has(BOX + current.image);
  $("#views").replaceChildren(...(view?.images.length > 1 ? view.images : []).map(({ number }) =>
    make("button", { ariaPressed: number === current.image, onclick: () => open(() => view.key, number) }, `Image ${number + 1}`)));
  renderHeader();
  renderRows();
  renderDiagnosis();
  renderUnsaved();
  renderLayers();
}

function renderHeader() {
  const { cases, place } = current, field = $("#place");
  // An answer that is saved meanwhile must not replace a number that is being typed.
  if (!field.matches(".typing")) field.value = cases[place]?.number ?? "";
  $("#progress").textContent =
    `${cases.length && place + 1} of ${cases.length} · ${cases.filter((entry) => entry.reviewed).length} reviewed`;
  $("#reviewer").textContent = `Reviewer: ${caller.reviewer}`;
  $("#previous").ariaDisabled = place <= 0 && !current.opening;
  $("#next").ariaDisabled = place >= cases.length - 1 && !current.opening;
}

function upload(file) {
  if (!file) return;
  if (file.size > settings.max_upload_bytes) return showMessage(`Cannot use ${file.name}: an upload may have 100 MiB.`);
  open(async () => {
    const uploaded = await fetchJson("upload", file, { name: file.name });
    await listCases();
    const { number } = current.cases.find((entry) => entry.key === uploaded.key);
    if (uploaded.is_copy) showMessage(`That image is known already, by its pixels. Here it is case ${number}.`);
    return uploaded.key;
  });
}

function removeUpload(key) {
  open(async () => {
    const resume = setCaseList(await fetchJson(`case/${key}/remove`, ""));
    return current.view ? null : resume;
  });
}

function showOpenRecord() {
  if (!canAnswer()) return;
  const { key, record_shown: wasShown } = current.view;
  const proceed = () => (enqueue(() => showRecord(key)), reread());
  if (wasShown) proceed();
  else warnOfRecord(proceed);
}

async function exportAnswers() {
  if (settings.blind || !(await fetchJson("cases")).has_other_reviewers) return showExport();
  warn("Export everyone's answers?",
    "The table has the other reviewers' answers, and the recorded diagnoses. The review notes that you saw those, so its cases are no longer blind for you.",
    "Export", () => enqueue(showExport));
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
  reset: () => answer([...shownAnswers().keys()].map((question) => [question, null])),
  "remove-box": () => answer([[BOX + current.image, null]]),
  "show-cases": () => enqueue(async () => (await listCases(), render(), showCases(openKey, removeUpload))),
  "show-record": showOpenRecord,
  "show-similar": () => showSimilar(current.view.key),
  "show-help": showHelp,
  "choose-file": () => $("#file").click(),
  export: () => enqueue(exportAnswers),
  reviewer: () => askReviewer(caller.reviewer, changeReviewer),
};
for (const [id, handle] of Object.entries(clicks)) $(`#${id}`).onclick = () => void handle();
for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();
$("#message button").onclick = () => showMessage(null);
$("#file").onchange = ({ target }) => (upload(target.files[0]), (target.value = ""));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => (event.preventDefault(), upload(event.dataTransfer.files[0]));
whenBoxIsDrawn((box) => answer([[BOX + current.image, box]]));
listenToKeys(step);
connect(render, reread, openKey);

// A typed number counts only with Enter. Leaving the field puts the open case's number back.
$("#place").oninput = ({ target }) => target.classList.add("typing");
$("#place").onblur = ({ target }) => (target.classList.remove("typing"), renderHeader());
$("#place").onfocus = ({ target }) => target.select();
$("#place").onkeydown = ({ key, target }) => {
  if (["Enter", "PageDown", "PageUp"].includes(key)) target.classList.remove("typing");
  if (key !== "Enter") return;
  const wanted = current.cases.find(({ number }) => number === Number(target.value));
  if (wanted) openKey(wanted.key);
  else showMessage(`There is no case ${target.value} in this list. Cases shows the numbers.`);
};

caller.reviewer = sessionStorage[CHOSEN_NAME] ?? settings.reviewer;
document.body.toggleAttribute("data-blind", settings.blind);
document.body.toggleAttribute("data-regions", settings.regions);
$("#title").textContent = settings.title;
$("#notice").textContent = settings.notice;
open(async () => {
  const resume = await listCases();
  return current.cases.find((entry) => `#${entry.key}` === location.hash)?.key ?? resume;
});
