// Every answer takes this one way to the server: a concept, the reviewer's own diagnosis, or a box.
// It shows at once. If it is refused or fails, it stays on the screen until it is dealt with.
import { $, ask, button, caller, make } from "./basics.js";
import { canAnswer, inTurn, now, say, setting } from "./state.js";

// Answers are a Map, from what they are about to their value. Null takes one back.
export const DIAGNOSIS = "diagnosis", CONCEPT = "concept:", BOX = "box:";
const STORED = `unsaved:${setting.review}:`;
const pending = new Set(), unsaved = new Map(), warned = new Set();
let page;

// `render` draws the open case again, and `open` opens the case with a key.
export function connect(render, open) {
  page = { render, open };
  // They outlast the tab, so that they can be saved once the server has been started again.
  for (const id of Object.keys(localStorage).filter((name) => name.startsWith(STORED))) {
    unsaved.set(id, JSON.parse(localStorage[id]));
  }
  addEventListener("beforeunload", (event) => pending.size && event.preventDefault());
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
      // The server never got the earlier answers that this one replaces.
      const seen = [...new Map([...(save.seen ?? []), ...forgetUnsaved(save)])];
      keep({ ...save, seen, reason: `Nothing was saved. ${error.message}`, retry: "Try again" });
    } finally {
      pending.delete(save);
      page.render();
    }
  });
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
        button("Discard", closing(() => discard(id))));
    }),
    ...(now.view?.warnings ?? []).filter((text) => !warned.has(text)).map((text) =>
      notice([text], button("Close", closing(() => warned.add(text))))));
}
