// Reads the lists that a user types, and shows how they were read.

import { byId, draw, element } from "./dom.js";
import { state } from "./state.js";
import { JAPANESE, languageOf } from "./text.js";
import { words } from "./words.js";

const QUOTED = /["“”]((?:[^"“”\s][^"“”]*)?)["“”]/;
// The comma in "1,000" or "１，０００" belongs to the number.
const COMMA = /、|(?<!\p{Nd})[,，]|[,，](?!\p{Nd}{3}(?!\p{Nd}))/u;
// In a list with commas, an ordinary space belongs to "Los Angeles". It never belongs to a Japanese word.
const WITH_COMMAS = new RegExp(`${COMMA.source}|[\u3000\t]|(?<=${JAPANESE.source}) | (?=${JAPANESE.source})`, "u");

// An entry in quotes is taken as it is, so it may have a comma, or be empty.
export function entriesOf(line) {
  const parts = line.split(QUOTED);
  const isQuoted = (place) => place % 2 === 1;
  const separator = parts.some((part, place) => !isQuoted(place) && COMMA.test(part)) ? WITH_COMMAS : /\s/;
  const split = (part) => part.split(separator).map((each) => each.trim()).filter(Boolean);
  return [...new Set(parts.flatMap((part, place) => (isQuoted(place) ? [part] : split(part))))];
}

export const wordsIn = (lines) => [...new Set(lines.split("\n").flatMap(entriesOf))].filter(Boolean);

// Draws each list as a row of chips, under the field that has this id.
export function showChips(id, lists) {
  const chip = (entry) =>
    element("li", entry ? { lang: languageOf(entry) } : { className: "nothing" }, entry || words().nothing);
  draw(byId(`${id}Chips`), [state[id], state.language], () =>
    lists.filter((list) => list.length).map((list) => element("ul", {}, list.map(chip))));
}
