// Each tab's text, with undo and redo. A browser forgets its own history whenever a script sets a field's value.
//
// A draft is a `text`, and the `marks` that point into it: blanks, or decisions on corrections. They are replaced
// together, so an offset never outlives its text.

import { carried } from "./differences.js";
import { state, update } from "./state.js";
import { example } from "./words.js";

const MAX_STEPS = 200;

// A tab that has not been edited shows an example.
const history = () => state.drafts[state.tab] ?? { past: [], now: { text: example(), marks: [] }, future: [] };

function save(changed, changes) {
  update({ drafts: { ...state.drafts, [state.tab]: changed }, notice: null, ...changes });
}

export const draft = () => history().now;
export const canUndo = () => history().past.length > 0;
export const canRedo = () => history().future.length > 0;

export function edit({ text, marks = [], ...more }) {
  const next = { text, marks, ...more };
  const { past, now } = history();
  if (JSON.stringify(next) === JSON.stringify(now)) return;
  save({ past: [...past, now].slice(-MAX_STEPS), now: next, future: [] });
}

// A run of typing is one step.
export function type(text, continuesRun) {
  const { past, now, typed } = history();
  const steps = typed && continuesRun ? past : [...past, now].slice(-MAX_STEPS);
  const marks = carried(now.marks, now.text, text);
  save({ past: steps, now: { text, marks }, future: [], typed: true }, { typing: true });
}

export function undo() {
  const { past, now, future } = history();
  if (past.length) save({ past: past.slice(0, -1), now: past.at(-1), future: [now, ...future] });
}

export function redo() {
  const { past, now, future } = history();
  if (future.length) save({ past: [...past, now], now: future[0], future: future.slice(1) });
}
