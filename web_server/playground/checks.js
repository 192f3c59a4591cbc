// What can be found wrong without asking. The service's own messages name API fields, and are only in English.
// A check gives the name of a message with its values, or nothing.

import { state } from "./state.js";
import { lengthOf } from "./text.js";

// As in anaume/limits.py. A test compares them.
export const LIMITS = {
  MAX_BODY_BYTES: 6 * 1024 * 1024,
  MAX_TEXT_CHARS: 50_000,
  MAX_MASKS: 128,
  MAX_TARGETS: 100,
  MAX_TARGET_CHARS: 100,
  MAX_BEAMS: 100,
  MAX_WORDS: 20,
  MAX_RANKED_TEXTS: 1_000,
  MAX_GROUP_SIZE: 100,
};

export const atMost = (amount, limit, message) => (amount > limit ? [message, limit] : null);

export const checkLength = (text) => atMost(lengthOf(text), LIMITS.MAX_TEXT_CHARS, "textTooLong");

export function checkWords(list) {
  const longest = list.reduce((most, each) => Math.max(most, lengthOf(each)), 0);
  return atMost(longest, LIMITS.MAX_TARGET_CHARS, "wordTooLong");
}

export function checkCount(most = LIMITS.MAX_BEAMS) {
  const count = Number(state.count);
  return Number.isInteger(count) && count >= 1 && count <= most ? null : ["badCount", most];
}
