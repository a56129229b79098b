// Every answer goes to the server through this module: a concept, the reviewer's own diagnosis, or a box.
// It shows at once. If it is refused or fails, it stays on the screen until it is dealt with.
import { $, fetchJson, button, caller, make } from "./basics.js";
import { canAnswer, enqueue, current, showMessage, settings } from "./state.js";

// Answers are a Map, from a question to its value. Null takes one back.
export const DIAGNOSIS = "diagnosis", CONCEPT = "concept:", BOX = "box:";
const STORED = `unsaved:${settings.review}:`, TRY_AGAIN = "Try again";
const pending = new Set(), unsaved = new Map(), closedWarnings = new Set();
let page;

// `render` draws the open case again, `reread` asks the server for it, and `open` opens another.
export function connect(render, reread, open) {
  page = { render, reread, open };
  // Unsaved answers outlast the tab, so that they can be saved once the server has been started again.
  for (const id of Object.keys(localStorage).filter((name) => name.startsWith(STORED))) {
    const save = JSON.parse(localStorage[id]);
    unsaved.set(id, save.retry === TRY_AGAIN ? { ...save, reason: "It may not have been saved." } : save);
  }
  addEventListener("beforeunload", (event) => pending.size && event.preventDefault());
  addEventListener("pagehide", () => pending.forEach((save) => storeFailed(save, "")));
}

function savedAnswers(view) {
  const prefixed = (prefix, values) => Object.entries(values).map(([name, value]) => [prefix + name, value]);
  const diagnosis = view.diagnosis ? [[DIAGNOSIS, view.diagnosis]] : [];
  return new Map([...prefixed(CONCEPT, view.corrections), ...prefixed(BOX, view.boxes), ...diagnosis]);
}

export const pendingAnswers = () =>
  new Map([...pending].filter(({ key }) => key === current.view?.key).flatMap(({ changes }) => changes));

export function shownAnswers() {
  const answers = new Map([...savedAnswers(current.view), ...pendingAnswers()]);
  return new Map([...answers].filter(([, value]) => value !== null));
}

// `changes` are pairs, each of a question and its answer.
export function answer(changes) {
  if (canAnswer() && changes.length) send({ ...openCase(), changes, seen: [...shownAnswers()] });
}

export function undo() {
  if (canAnswer()) send({ ...openCase(), changes: [], undo: true });
}

const openCase = () => ({ key: current.view.key, number: current.view.number, reviewer: caller.reviewer });

function send(save) {
  pending.add(save);
  showMessage(null);
  page.render();
  enqueue(async () => {
    try {
      // What an undo changes is known only once the answers before it have been saved.
      const seen = save.undo ? [...savedAnswers(current.view)] : save.seen;
      const action = { changes: Object.fromEntries(save.changes), undo: save.undo, seen: Object.fromEntries(seen) };
      const view = await fetchJson(`case/${save.key}`, JSON.stringify(action), { reviewer: save.reviewer });
      if (view.key === current.view?.key) current.view = view;
      forgetUnsaved(save);
      if (view.was_stale) storeRefused(save, savedAnswers(view));
    } catch (error) {
      // Only the reply may have been lost, so the server is asked what it has.
      const view = await fetchJson(`case/${save.key}`, undefined, { reviewer: save.reviewer }).catch(() => null);
      if (view && view.key === current.view?.key) current.view = view;
      if (view && isSaved(save, savedAnswers(view))) forgetUnsaved(save);
      else storeFailed(save, `Nothing was saved${view ? "" : ", as far as this page can tell"}. ${error.message}`);
    } finally {
      pending.delete(save);
      page.render();
    }
  });
}

const isSaved = (save, saved) =>
  !save.undo && save.changes.every(([question, value]) => JSON.stringify(saved.get(question) ?? null) === JSON.stringify(value));

function storeFailed(save, reason) {
  // The server never got the earlier answers that this one replaces.
  const seen = [...new Map([...(save.seen ?? []), ...forgetUnsaved(save)])];
  storeUnsaved({ ...save, seen, reason, retry: TRY_AGAIN });
}

function storeRefused(save, saved) {
  const otherAnswers = save.changes.map(([question]) => describe([question, saved.get(question) ?? null])).join("; ");
  const reason = `That was not saved, because another tab has changed it since${otherAnswers && ` (${otherAnswers})`}.`;
  storeUnsaved({ ...save, seen: [...saved], reason, retry: "Save mine" });
}

function storeUnsaved(save, id = STORED + crypto.randomUUID()) {
  unsaved.set(id, save);
  localStorage[id] = JSON.stringify(save);
}

function discard(id) {
  unsaved.delete(id);
  delete localStorage[id];
}

// A newer answer settles the unsaved ones to the same question. Returns what those had replaced.
function forgetUnsaved({ key, reviewer, changes }) {
  const settled = new Map(changes), replaced = [];
  for (const [id, old] of [...unsaved]) {
    const overlap = old.changes.filter(([question]) => settled.has(question));
    if (old.key !== key || old.reviewer !== reviewer || !overlap.length) continue;
    replaced.push(...overlap.map(([question]) => [question, new Map(old.seen).get(question) ?? null]));
    const rest = old.changes.filter((pair) => !overlap.includes(pair));
    if (rest.length) storeUnsaved({ ...old, changes: rest }, id);
    else discard(id);
  }
  return replaced;
}

function describe([question, value]) {
  if (question.startsWith(BOX)) return value ? `a box from ${value[0]}, ${value[1]} to ${value[2]}, ${value[3]}` : "no box";
  return `${question === DIAGNOSIS ? "your own diagnosis" : question.slice(CONCEPT.length)}: ${value ?? "no answer"}`;
}

export function renderUnsaved() {
  const notice = (words, ...buttons) => make("div", { className: "notice" }, make("span", {}, ...words), ...buttons);
  const closing = (close) => () => (close(), renderUnsaved());
  const notices = [...unsaved].filter(([, save]) => save.reviewer === caller.reviewer);
  $("#unsaved").replaceChildren(
    ...notices.map(([id, save]) => {
      const isElsewhere = save.key !== current.view?.key && current.cases.some(({ key }) => key === save.key);
      return notice(
        [make("b", {}, `Case ${save.number}, ${save.changes.map(describe).join("; ") || "undo"}. `), save.reason],
        isElsewhere && button("Open the case", () => page.open(save.key)),
        !save.undo && button(save.retry, () => send({ ...save })),
        button("Discard", closing(() => (discard(id), page.reread()))));
    }),
    ...(current.view?.warnings ?? []).filter((text) => !closedWarnings.has(text)).map((text) =>
      notice([text], button("Close", closing(() => closedWarnings.add(text))))));
}
