// What opens over the concepts while the image stays in view.
import { $, address, fetchJson, button, make, quiet } from "./basics.js";
import { settings } from "./state.js";

const dialog = $("#drawer");
const SMALL_SIDE = 400, LARGE_SIDE = 1600;
const paragraph = (text) => make("p", {}, text);
const listStates = (states) => Object.entries(states).map((pair) => pair.join(": ")).join("; ");

export const closeDrawer = () => dialog.close();

export function drawer(title, ...content) {
  $("#drawer-title").textContent = title;
  $("#drawer-body").replaceChildren(...content.filter((part) => part));
  if (!dialog.open) dialog.showModal();
}

// Asks before something that cannot be undone. The keyboard starts on Close.
export function warn(title, consequence, action, proceed) {
  drawer(title, paragraph(consequence),
    make("button", { className: "warned", onclick: () => (closeDrawer(), proceed()) }, action));
  $(".close", dialog).focus();
}

export function warnOfRecord(proceed) {
  const blind = settings.blind ? "Your further answers to this case will not count as blind, and a" : "A";
  warn("Show the record?",
    `It has the case's name and its recorded diagnosis. ${blind} diagnosis that you give afterwards will not be scored. ` +
      "The review notes that you saw it, and that cannot be undone.",
    "Show it", proceed);
}

export async function showRecord(key) {
  const record = await fetchJson(`case/${key}/record`, "");
  drawer("The record",
    paragraph(`Name: ${record.name}`),
    paragraph(record.diagnosis ? `Recorded diagnosis: ${record.diagnosis}` : "No diagnosis is recorded."),
    paragraph(listStates(record.concepts)));
}

function similarCase({ row, label, concepts }) {
  const image = make("img", { src: address(`training/${row}/${SMALL_SIDE}`), alt: "A training case" });
  const toggle = make("button", { ariaExpanded: false, title: "Enlarge, or shrink again" }, image);
  toggle.onclick = () => {
    toggle.ariaExpanded = toggle.ariaExpanded !== "true";
    image.src = address(`training/${row}/${LARGE_SIDE}`);
    toggle.scrollIntoView({ block: "nearest" });
  };
  return make("div", { className: "similar" }, toggle, make("div", {}, make("b", {}, label), quiet(listStates(concepts), "p")));
}

export async function showSimilar(key) {
  const title = "The most similar training cases";
  drawer(title, paragraph("Searching. The first search reads all training images."));
  const content = await fetchJson(`case/${key}/similar`).then(
    (cases) => [quiet("Click a picture to enlarge it.", "p"), ...cases.map(similarCase)],
    (error) => [paragraph(error.message)]);
  if (dialog.open && $("#drawer-title").textContent === title) drawer(title, ...content);
}

export async function showExport() {
  const exported = await fetchJson("export", "");
  const href = URL.createObjectURL(new Blob([exported.text], { type: "text/csv" }));
  make("a", { href, download: exported.file }).click();
  const canTrain = Object.keys(exported.commands).some((purpose) => purpose.startsWith("Train"));
  drawer(`Exported: ${exported.file}`,
    paragraph(settings.blind
      ? `Cases in it: ${exported.cases}. This page is blind, so it has only your own answers, and no record.`
      : `Cases in it: ${exported.cases}. The review's folder has a copy with its description, and every reviewer's answers in ${exported.answers}.`),
    !settings.blind && paragraph("It has their recorded diagnoses, so a diagnosis that you give them from now on is not scored."),
    exported.disputed && paragraph(`Answers left blank, because the reviewers disagree: ${exported.disputed}.`),
    exported.unlabelled && paragraph(`Without a diagnosis, and so of no use in training: ${exported.unlabelled}.`),
    !canTrain && !settings.blind &&
      paragraph("There is nothing to train on yet. A model never learns from its test cases: start cbmzoo serve with --annotate or --folder to review others."),
    ...Object.entries(exported.commands).flatMap(([purpose, command]) => [
      make("h3", {}, purpose),
      make("pre", {}, command),
      button("Copy", () => navigator.clipboard.writeText(command)),
    ]));
}

export function showHelp() {
  const help = $("#help").content.cloneNode(true);
  const absent = [settings.blind ? ".guess" : ".blind", !settings.regions && ".regions"];
  for (const part of help.querySelectorAll(absent.filter((name) => name).join())) part.remove();
  drawer("Help", help);
}

export function askReviewer(name, change) {
  const input = make("input", { value: name, maxLength: 80, ariaLabel: "The reviewer's name" });
  const onsubmit = (event) => {
    event.preventDefault();
    if (!input.value.trim()) return;
    closeDrawer();
    change(input.value.trim());
  };
  drawer("Who is reviewing?",
    paragraph("Each answer is saved with this name. Reviewers do not see each other's answers."),
    make("form", { onsubmit }, input, " ", make("button", {}, "Go on")));
  input.select();
}
