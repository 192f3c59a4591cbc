// The score tab: a heat map of how much each token surprises the model, and alternatives for a chosen one.

import { candidate } from "./candidates.js";
import { checkCount, checkLength } from "./checks.js";
import { button, byId, drawReply, focusAt, heading, percent } from "./dom.js";
import { draft, edit } from "./drafts.js";
import { maskTokens } from "./models.js";
import { prefix, readingOptions } from "./reading.js";
import { question, replyTo } from "./replies.js";
import { state, update } from "./state.js";
import { codePoints, filledIn, lengthOf, markersIn, moved, withoutSpaces } from "./text.js";
import { words } from "./words.js";

// In nats. The scale is fixed, so that a sentence with nothing wrong in it looks calm.
const HOTTEST = 10;

export function plan() {
  const { text } = draft();
  if (!text.trim()) return { hint: "noText" };
  const read = prefix() + text;
  const problem = checkLength(read) ?? (markersIn(read, maskTokens()).length ? ["hasBlank"] : null);
  if (problem) return { problem };
  const score = question("invocations", { task: "score", text, ...readingOptions() });
  if (!pickedIn(replyTo("score", score))) return { questions: { score } };
  if (checkCount()) return { questions: { score }, problem: checkCount() };
  // The score task can list candidates too, but only a fill says how they are spaced in the text.
  const { start, end } = moved(state.picked.range, lengthOf(prefix()));
  const alternatives = question("invocations", { text: read, span: [start, end], top_k: Number(state.count) });
  return { questions: { score, alternatives } };
}

const pickedIn = (reply) => reply.answer && !reply.busy && state.picked?.id === reply.id;

export function show({ score = {}, alternatives = {} }) {
  drawReply(byId("heat"), score, [state.language, score.id], heatMap);
  byId("heatFrame").hidden = !score.answer;
  for (const each of byId("heat").querySelectorAll("button")) {
    each.ariaPressed = Boolean(pickedIn(score)) && each.range.start === state.picked.range.start;
  }
  drawReply(byId("alternatives"), alternatives, [state.language], alternativeBars);
  return score.answer && words().scored(score.answer.log_probability.toFixed(1), score.answer.perplexity.toFixed(1));
}

// One character can be several tokens, as an emoji may. They share a cell, and their surprise adds up.
function cellsOf(tokens, characters) {
  const cells = [];
  tokens.forEach((token) => {
    const { start, end } = withoutSpaces(characters, token);
    if (start === end) return;
    if (!cells.length || start >= cells.at(-1).end) cells.push({ start, end, surprise: 0 });
    const cell = cells.at(-1);
    cell.end = Math.max(cell.end, end);
    cell.surprise -= token.log_probability;
    cell.unknown ||= token.unknown;
  });
  return cells;
}

function heatMap({ id, request, answer }) {
  const characters = codePoints(request.text);
  const between = (start, end) => characters.slice(start, end).join("");
  const cells = cellsOf(answer.tokens, characters);
  const parts = cells.map(({ start, end, surprise, unknown }, place) => {
    const covered = between(start, end);
    const title = unknown ? words().unknownToken : words().likelihood(percent(Math.exp(-surprise)));
    const range = { start, end };
    const properties = { title, ariaLabel: `${covered}, ${title}`, range, className: unknown ? "unknown" : "" };
    const cell = button(properties, () => update({ picked: { id, range } }), covered);
    cell.style.setProperty("--heat", Math.min(1, surprise / HOTTEST));
    return [between(cells[place - 1]?.end ?? 0, start), cell];
  });
  return [...parts, between(cells.at(-1)?.end ?? 0)];
}

function alternativeBars({ request, answer: { masks, truncated } }) {
  const [{ start, end, candidates }] = masks;
  const putIn = (label, sequence) => {
    focusAt(byId("heat"), state.picked.range.start);
    edit({ text: filledIn(request.text, masks, [label], sequence, truncated).slice(prefix().length) });
  };
  return [
    heading(words().insteadOf(codePoints(request.text).slice(start, end).join("").trim())),
    ...candidates.map(({ token_str: label, score, sequence }) =>
      candidate([label], score, () => putIn(label, sequence))),
  ];
}
