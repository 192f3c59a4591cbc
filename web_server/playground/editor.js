// Turns typing into changes of state, and gives the undo keys to the drafts' history.

import { byId } from "./dom.js";
import { redo, type, undo } from "./drafts.js";
import { refreshModels } from "./models.js";
import { FIELDS, state, update } from "./state.js";

const TYPING_PAUSE_MS = 250;
const RUN_PAUSE_MS = 1000;

let pauseTimer;
let runEnds = 0;

function askAfterPause() {
  clearTimeout(pauseTimer);
  pauseTimer = setTimeout(() => {
    update({ typing: false });
    if (!state.catalog) refreshModels();
  }, TYPING_PAUSE_MS);
}

function step(direction) {
  if (!state.composing) direction();
}

function beforeInput(event) {
  // These come from the browser's menu, from shaking a phone, or from the keys in another field.
  const direction = { historyUndo: undo, historyRedo: redo }[event.inputType];
  const isText = event.target === byId("text");
  // The browser has one history for all the fields, and would go on to one that the user is not in.
  if (direction && event.target !== document.activeElement) return event.preventDefault();
  if (!isText) return;
  if (direction) {
    event.preventDefault();
    return step(direction);
  }
  // A paste, or typing over a selection, can destroy much at once, so it is a step of its own.
  const { selectionStart, selectionEnd } = event.target;
  if (!state.composing && (selectionStart !== selectionEnd || /Paste|Drop/.test(event.inputType))) runEnds = 0;
}

function onInput({ target }) {
  const continuesRun = performance.now() < runEnds;
  // An IME can wait any time for a choice, and its unconverted kana should not become a step.
  runEnds = state.composing ? Infinity : performance.now() + RUN_PAUSE_MS;
  type(target.value, continuesRun);
  askAfterPause();
}

function onKey(event) {
  // The other fields are set by a script only at the start, so their own undo works.
  if (FIELDS.includes(event.target.id)) return;
  if (!(event.ctrlKey || event.metaKey) || event.altKey || event.isComposing) return;
  const direction = { z: event.shiftKey ? redo : undo, y: event.ctrlKey && redo }[event.key.toLowerCase()];
  if (!direction) return;
  event.preventDefault();
  step(direction);
}

export function listenToTyping() {
  document.addEventListener("beforeinput", beforeInput);
  byId("text").addEventListener("input", onInput);
  document.addEventListener("keydown", onKey);
  document.addEventListener("compositionstart", () => {
    runEnds = 0;
    update({ composing: true });
  });
  document.addEventListener("compositionend", () => {
    // Some browsers send the composed text's input event after this one.
    runEnds = performance.now() + RUN_PAUSE_MS;
    update({ composing: false, typing: true });
    askAfterPause();
  });
  // On a phone a button may not take the focus, which would leave a composition open on a text that is replaced.
  const endComposition = ({ target }) => state.composing && target.closest("button") && document.activeElement.blur();
  document.addEventListener("click", endComposition, { capture: true });
  state.key = byId("key").value; // A password manager may have filled it in.
  for (const id of FIELDS) {
    byId(id).value = state[id];
    byId(id).addEventListener("input", ({ target }) => {
      // Another key may see other models.
      update({ [id]: target.value, typing: true, ...(id === "key" && { catalog: null, catalogError: null }) });
      askAfterPause();
    });
  }
}
