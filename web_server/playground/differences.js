// Compares two lists, such as the characters of two texts.

import { codePoints, moved, sharedEnds } from "./text.js";

// Beyond this, all that lies between the shared ends counts as one difference.
const MOST_PAIRS = 4_000_000;
// Any two texts share a character here and there, so a mark between two changes needs this many neighbours to last.
const NEIGHBOURS = 2;

// The stretches of their longest common subsequence, as {from, to, length}: `from` is in `one`, and `to` in `other`.
// The first and the last are their shared ends, which may be empty.
export function sharedRuns(one, other) {
  const [front, back] = sharedEnds(one, other);
  const [rows, columns] = [one.length - front - back, other.length - front - back];
  const runs = [{ from: 0, to: 0, length: front }];
  const agree = (row, column) => one[front + row] === other[front + column];
  if (rows * columns <= MOST_PAIRS) {
    const longest = Array.from({ length: rows + 1 }, () => new Uint16Array(columns + 1));
    for (let row = rows; row--; ) {
      const [here, below] = [longest[row], longest[row + 1]];
      for (let at = columns; at--; ) here[at] = agree(row, at) ? below[at + 1] + 1 : Math.max(below[at], here[at + 1]);
    }
    for (let [row, column] = [0, 0]; row < rows && column < columns; ) {
      const run = { from: front + row, to: front + column, length: 0 };
      for (; row < rows && column < columns && agree(row, column); row++, column++) run.length++;
      if (run.length) runs.push(run);
      else if (longest[row + 1][column] >= longest[row][column + 1]) row++;
      else column++;
    }
  }
  return [...runs, { from: one.length - back, to: other.length - back, length: back }];
}

// The marks whose characters an edit left alone, at their places in the new text.
export function carried(marks, oldText, newText) {
  if (!marks.length) return marks;
  const all = sharedRuns(codePoints(oldText), codePoints(newText));
  const ends = [all[0], all.at(-1)].filter(({ length }) => length);
  return marks.flatMap((mark) => {
    const runs = [...ends, ...all.filter(({ length }) => length >= mark.end - mark.start + NEIGHBOURS)];
    const run = runs.find(({ from, length }) => from <= mark.start && mark.end <= from + length);
    return run ? [moved(mark, run.to - run.from)] : [];
  });
}
