// What opens over the concepts while the image stays in view.
import { $, address, ask, make } from "./basics.js";

const dialog = $("#drawer");

export function drawer(title, ...content) {
  $("#drawer-title").textContent = title;
  $("#drawer-body").replaceChildren(...content.filter((part) => part));
  if (!dialog.open) dialog.showModal();
}

const listed = (states) => Object.entries(states).map((pair) => pair.join(": ")).join("; ");

export function showCases(cases, current, setting, open) {
  const button = (one) =>
    make("button", { ariaCurrent: one.key === current, onclick: () => (dialog.close(), open(one.key)) },
      String(cases.indexOf(one) + 1),
      one.checked && make("small", {}, ` (${one.checked}/${setting.concepts.length})`));
  const groups = {
    Reviewed: cases.filter((one) => one.reviewed),
    Uploaded: cases.filter((one) => one.uploaded),
    Open: cases.filter((one) => !one.reviewed),
  };
  drawer(`The cases, ${setting.order}`, ...Object.entries(groups).flatMap(([title, own]) => [
    make("h3", {}, `${title}: ${own.length}`),
    own.reduce((box, one) => (box.append(button(one)), box), make("div", { className: "cases" })),
  ]));
}

export async function showRecord(key) {
  const record = await ask(`case/${key}/record`);
  drawer("The record",
    make("p", {}, `Name: ${record.name}`),
    make("p", {}, record.diagnosis ? `Recorded diagnosis: ${record.diagnosis}` : "No diagnosis is recorded."),
    make("p", {}, listed(record.concepts)));
}

export async function showSimilar(key) {
  const title = "The most similar training cases";
  drawer(title, make("p", {}, "Searching. The first search reads all training images."));
  const found = await ask(`case/${key}/similar`).then(
    (cases) => cases.map((one) =>
      make("div", { className: "similar" },
        make("img", { src: address(`training/${one.row}`), alt: "A training case" }),
        make("div", {}, make("b", {}, one.label), make("p", { className: "quiet" }, listed(one.concepts))))),
    (error) => [make("p", {}, error.message)]);
  if (dialog.open && $("#drawer-title").textContent === title) drawer(title, ...found);
}

export async function showExport() {
  const done = await ask("export", "");
  const href = URL.createObjectURL(new Blob([done.text], { type: "text/csv" }));
  make("a", { href, download: done.file }).click();
  drawer(`Exported: ${done.file}`,
    make("p", {}, `Cases in it: ${done.cases}. The review's folder has a copy, with a description of it.`),
    done.disputed && make("p", {}, `Answers left blank, because the reviewers disagree: ${done.disputed}.`),
    done.unlabelled && make("p", {}, `Without a diagnosis, and so of no use in training: ${done.unlabelled}.`),
    !Object.keys(done.commands).some((purpose) => purpose.startsWith("Train")) &&
      make("p", {}, "There is nothing to train on yet. A model never learns from its test cases: start cbmzoo serve with --annotate or --folder to review others."),
    ...Object.entries(done.commands).flatMap(([purpose, command]) => [
      make("h3", {}, purpose),
      make("pre", {}, command),
      make("button", { onclick: () => navigator.clipboard.writeText(command) }, "Copy"),
    ]));
}

export function askReviewer(current, change) {
  const input = make("input", { value: current, maxLength: 80, ariaLabel: "The reviewer's name" });
  const onsubmit = (event) => {
    event.preventDefault();
    if (!input.value.trim()) return;
    dialog.close();
    change(input.value.trim());
  };
  drawer("Who is reviewing?",
    make("p", {}, "Each answer is saved with this name. Reviewers do not see each other's answers."),
    make("form", { onsubmit }, input, " ", make("button", {}, "Go on")));
  input.select();
}
