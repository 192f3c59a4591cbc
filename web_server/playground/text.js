// Work on strings. Every range is {start, end} in code points, as the service counts, and not in UTF-16 units.

// [MASK] in any mix of ASCII and the full-width forms that a Japanese keyboard gives.
const MARKER = "[\\[［][MＭ][AＡ][SＳ][KＫ][\\]］]";
export const JAPANESE = /[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}]/u;
// WordPiece's mark on a token that goes on with a word.
export const CONTINUATION = /^##(?=.)/;

export const codePoints = (string) => Array.from(string);
export const lengthOf = (string) => codePoints(string).length;
export const overlap = (one, other) => one.start < other.end && other.start < one.end;
export const byPlace = (one, other) => one.start - other.start || one.end - other.end;
export const moved = (range, by) => ({ ...range, start: range.start + by, end: range.end + by });

// The language picks the shapes of kanji, and a screen reader's voice.
export const languageOf = (text) => (JAPANESE.test(text) ? "ja" : "en");

// The edits are {start, end, word}, from left to right.
export function replaced(text, edits) {
  const characters = codePoints(text);
  for (const { start, end, word } of edits.toReversed()) characters.splice(start, end - start, word);
  return characters.join("");
}

export function markersIn(text, maskTokens) {
  const escaped = maskTokens.map((token) => token.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const markers = [];
  let [units, end] = [0, 0];
  for (const { 0: marker, index } of text.matchAll(new RegExp([MARKER, ...escaped].join("|"), "g"))) {
    const start = end + lengthOf(text.slice(units, index));
    [units, end] = [index + marker.length, start + lengthOf(marker)];
    markers.push({ start, end });
  }
  return markers;
}

export function withoutSpaces(characters, { start, end }) {
  while (start < end && !characters[start].trim()) start++;
  while (start < end && !characters[end - 1].trim()) end--;
  return { start, end };
}

// How many items two lists share at the front, and then at the back.
export function sharedEnds(one, other) {
  const shortest = Math.min(one.length, other.length);
  let [front, back] = [0, 0];
  while (front < shortest && one[front] === other[front]) front++;
  while (front + back < shortest && one.at(-back - 1) === other.at(-back - 1)) back++;
  return [front, back];
}

// The whole text with `labels` in its `blanks`. The service's `sequence` has the right spaces, but for a long text it
// covers only a window, so then only the spacing is taken from it.
export function filledIn(text, blanks, labels, sequence, truncated) {
  if (!truncated) return sequence;
  const NEARBY = 8;
  const characters = codePoints(text);
  let [written, done] = ["", 0];
  blanks.forEach((blank, place) => {
    const { start, end } = withoutSpaces(characters, blank);
    written += characters.slice(done, start).join("");
    const word = labels[place].replace(CONTINUATION, "").trim();
    const right = characters.slice(end, Math.min(end + NEARBY, blanks[place + 1]?.start ?? Infinity)).join("");
    const fits = (spaced) => sequence.includes(written.slice(-NEARBY) + spaced + right);
    written += [word, ` ${word}`, `${word} `, ` ${word} `].find(fits) ?? word;
    done = end;
  });
  return written + characters.slice(done).join("");
}
