// Every answer takes this one way to the server: a concept, the reviewer's own diagnosis, or a box.
// It shows at once. If it is refused or fails, it stays on the screen until it is dealt with.
import { $, ask, button, caller, make } from "./basics.js";
import { canAnswer, inTurn, now, say, setting } from "./state.js";

// Answers are a Map, from what they are about to their value. Null takes one back.
export const DIAGNOSIS = "diagnosis", CONCEPT = "concept:", BOX = "box:";
const STORED = `unsaved:${setting.review}:`, TRY_AGAIN = "Try again";
const pending = new Set(), unsaved = new Map(), warned = new Set();
let page;

// `render` draws the open case again, `reread` asks the server for it, and `open` opens another.
export function connect(render, reread, open) {
  page = { render, reread, open };
  // They outlast the tab, so that they can be saved once the server has been started again.
  for (const id of Object.keys(localStorage).filter((name) => name.startsWith(STORED))) {
    const save = JSON.parse(localStorage[id]);
    unsaved.set(id, save.retry === TRY_AGAIN ? { ...save, reason: "It may not have been saved." } : save);
  }
  addEventListener("beforeunload", (event) => pending.size && event.preventDefault());
  addEventListener("pagehide", () => pending.forEach((save) => keepFailed(save, "")));
}

function savedAnswers(view) {
  const prefixed = (prefix, values) => Object.entries(values).map(([name, value]) => [prefix + name, value]);
  const diagnosis = view.diagnosis ? [[DIAGNOSIS, view.diagnosis]] : [];
  return new Map([...prefixed(CONCEPT, view.corrections), ...prefixed(BOX, view.boxes), ...diagnosis]);
}

export const answersUnderWay = () =>
  new Map([...pending].filter(({ key }) => key === now.view?.key).flatMap(({ changes }) => changes));

export function shownAnswers() {
  const all = new Map([...savedAnswers(now.view), ...answersUnderWay()]);
  return new Map([...all].filter(([, value]) => value !== null));
}

// `changes` are pairs, each of what an answer is about and its value.
export function answer(changes) {
  if (canAnswer() && changes.length) send({ ...aboutOpenCase(), changes, seen: [...shownAnswers()] });
}

export function undo() {
  if (canAnswer()) send({ ...aboutOpenCase(), changes: [], undo: true });
}

const aboutOpenCase = () => ({ key: now.view.key, number: now.view.number, reviewer: caller.reviewer });

function asAction(pairs) {
  const named = (prefix) => Object.fromEntries(
    pairs.filter(([about]) => about.startsWith(prefix)).map(([about, value]) => [about.slice(prefix.length), value]));
  return { concepts: named(CONCEPT), boxes: named(BOX), diagnosis: new Map(pairs).get(DIAGNOSIS) };
}

function send(save) {
  pending.add(save);
  say(null);
  page.render();
  inTurn(async () => {
    try {
      // What an undo changes is known only once the answers before it have been saved.
      const seen = save.undo ? [...savedAnswers(now.view)] : save.seen;
      const action = { ...asAction(save.changes), undo: save.undo, seen: asAction(seen) };
      const view = await ask(`case/${save.key}`, JSON.stringify(action), { reviewer: save.reviewer });
      if (view.key === now.view?.key) now.view = view;
      forgetUnsaved(save);
      if (view.was_stale) keepRefused(save, savedAnswers(view));
    } catch (error) {
      // Only the reply may have been lost, so the server is asked what it has.
      const view = await ask(`case/${save.key}`, undefined, { reviewer: save.reviewer }).catch(() => null);
      if (view && view.key === now.view?.key) now.view = view;
      if (view && isSaved(save, savedAnswers(view))) forgetUnsaved(save);
      else keepFailed(save, `Nothing was saved${view ? "" : ", as far as this page can tell"}. ${error.message}`);
    } finally {
      pending.delete(save);
      page.render();
    }
  });
}

const isSaved = (save, saved) =>
  !save.undo && save.changes.every(([about, value]) => JSON.stringify(saved.get(about) ?? null) === JSON.stringify(value));

function keepFailed(save, reason) {
  // The server never got the earlier answers that this one replaces.
  const seen = [...new Map([...(save.seen ?? []), ...forgetUnsaved(save)])];
  keep({ ...save, seen, reason, retry: TRY_AGAIN });
}

function keepRefused(save, saved) {
  const theirs = save.changes.map(([about]) => inWords([about, saved.get(about) ?? null])).join("; ");
  const reason = `That was not saved, because another tab has changed it since${theirs && ` (${theirs})`}.`;
  keep({ ...save, seen: [...saved], reason, retry: "Save mine" });
}

function keep(save, id = STORED + crypto.randomUUID()) {
  unsaved.set(id, save);
  localStorage[id] = JSON.stringify(save);
}

function discard(id) {
  unsaved.delete(id);
  delete localStorage[id];
}

// A newer answer settles the unsaved ones about the same thing. Returns what those had replaced.
function forgetUnsaved({ key, reviewer, changes }) {
  const settled = new Map(changes), replaced = [];
  for (const [id, old] of [...unsaved]) {
    const same = old.changes.filter(([about]) => settled.has(about));
    if (old.key !== key || old.reviewer !== reviewer || !same.length) continue;
    replaced.push(...same.map(([about]) => [about, new Map(old.seen).get(about) ?? null]));
    const rest = old.changes.filter((pair) => !same.includes(pair));
    if (rest.length) keep({ ...old, changes: rest }, id);
    else discard(id);
  }
  return replaced;
}

function inWords([about, value]) {
  if (about.startsWith(BOX)) return value ? `a box from ${value[0]}, ${value[1]} to ${value[2]}, ${value[3]}` : "no box";
  return `${about === DIAGNOSIS ? "your own diagnosis" : about.slice(CONCEPT.length)}: ${value ?? "no answer"}`;
}

export function renderUnsaved() {
  const notice = (words, ...buttons) => make("div", { className: "notice" }, make("span", {}, ...words), ...buttons);
  const closing = (close) => () => (close(), renderUnsaved());
  const own = [...unsaved].filter(([, save]) => save.reviewer === caller.reviewer);
  $("#unsaved").replaceChildren(
    ...own.map(([id, save]) => {
      const isElsewhere = save.key !== now.view?.key && now.cases.some(({ key }) => key === save.key);
      return notice(
        [make("b", {}, `Case ${save.number}, ${save.changes.map(inWords).join("; ") || "undo"}. `), save.reason],
        isElsewhere && button("Open the case", () => page.open(save.key)),
        !save.undo && button(save.retry, () => send({ ...save })),
        button("Discard", closing(() => (discard(id), page.reread()))));
    }),
    ...(now.view?.warnings ?? []).filter((text) => !warned.has(text)).map((text) =>
      notice([text], button("Close", closing(() => warned.add(text))))));
}
