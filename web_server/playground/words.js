// What the page says, in the language that is chosen.

import { ENGLISH } from "./english.js";
import { JAPANESE } from "./japanese.js";
import { modelInfo } from "./models.js";
import { state } from "./state.js";

export const words = () => (state.language === "ja" ? JAPANESE : ENGLISH);

// A model that reads through MeCab knows only Japanese, whatever the page's language.
export const example = () => (modelInfo()?.mecab_dictionary ? JAPANESE : words()).examples[state.tab];

export function say([name, ...values]) {
  const message = words()[name];
  return typeof message === "function" ? message(...values) : message;
}

// The service's own message is never shown: it is in English, and about the API's fields.
export function explain({ error, request }, hasKey) {
  const { errors } = words();
  if (error.code === "unauthorized") return hasKey ? errors.wrongKey : errors.noKey;
  // Only the model knows its vocabulary, so the page cannot make this check itself.
  const target = request?.targets?.find((each) => [`'${each}'`, `"${each}"`].some((it) => error.message.includes(it)));
  if (error.code === "invalid_request" && target) return errors.cannotSpell(target);
  if (error.code === "invalid_request" && error.message.includes("'profile'")) return errors.badProfile;
  return errors.byCode[error.code] ?? errors.other;
}
