// The options that the score and rank tabs share: how the model reads a text.

import { state } from "./state.js";
import { JAPANESE, codePoints } from "./text.js";

// In a language that has spaces, the service needs one at the prefix's end, which nobody would think to type.
export function prefix() {
  const typed = state.prefix.trim();
  return !typed || JAPANESE.test(codePoints(typed).slice(-2).join("")) ? typed : `${typed} `;
}

export function readingOptions() {
  return { ...(prefix() && { prefix: prefix() }), ...(state.approximate && { approximate: true }) };
}
