// The rank tab: the text's lines, from the most natural to the least.

import { LIMITS, atMost, checkLength } from "./checks.js";
import { sharedRuns } from "./differences.js";
import { byId, drawReply, element, heading, note, sized } from "./dom.js";
import { draft } from "./drafts.js";
import { readingOptions } from "./reading.js";
import { question } from "./replies.js";
import { state } from "./state.js";
import { languageOf } from "./text.js";
import { words } from "./words.js";

export function plan() {
  const texts = draft().text.split("\n").filter((line) => line.trim());
  if (texts.length < 2) return { hint: "tooFewLines" };
  const problem = atMost(texts.length, LIMITS.MAX_RANKED_TEXTS, "tooManyLines") ?? checkLength(texts.join(""));
  if (problem) return { problem };
  const body = { task: "rank", texts, ...(state.perToken && { per_token: true }), ...readingOptions() };
  return { questions: { rank: question("invocations", body) } };
}

export function show({ rank = {} }) {
  drawReply(byId("ranking"), rank, [state.language], rankedList);
  return rank.answer && words().ranked(rank.answer.ranking.length);
}

// "went" and "want" differ as words, though they share letters. A combining mark stays with its character.
const unitsOf = (text) => text.match(/[\p{sc=Latin}\p{M}]+|[^]\p{M}*/gu);

// Marks each stretch of `units` that is not the `same`, and each of the `gaps`, where the text lacks something.
function marked(units, same, gaps) {
  const parts = [];
  units.concat("").forEach((unit, place) => {
    const last = parts.at(-1);
    if (!unit || same(place)) parts.push(gaps.includes(place) && !(last instanceof Node) && element("b", {}), unit);
    else if (last instanceof Node) last.append(unit);
    else parts.push(element("b", {}, unit));
  });
  return parts;
}

// Each text is marked where it differs from the best one, and the best one where it differs from any other.
function withDifferences(texts) {
  const [best, ...others] = texts.map(unitsOf);
  const allRuns = others.map((units) => sharedRuns(best, units));
  const covers = (runs, side, place) => runs.some((run) => run[side] <= place && place < run[side] + run.length);
  const rows = allRuns.map((runs, row) => {
    const gaps = runs.filter((run, at) => at && runs[at - 1].from + runs[at - 1].length < run.from).map(({ to }) => to);
    return marked(others[row], (place) => covers(runs, "to", place), gaps);
  });
  return [marked(best, (place) => allRuns.every((runs) => covers(runs, "from", place)), []), ...rows];
}

function rankedList({ request, answer: { ranking } }) {
  // Hypotheses tend to differ in a character or two, which are hard to spot unless they are marked.
  const texts = withDifferences(ranking.map(({ text }) => text));
  const rows = ranking.map(({ text, total, unknown }, place) => {
    const label = element("span", { lang: languageOf(text) }, texts[place]);
    if (unknown) label.append(element("small", { lang: state.language }, words().partlyUnknown));
    const row = element("li", { className: "bar" }, label, element("span", {}, total.toFixed(2)));
    return sized(row, Math.exp(total - ranking[0].total));
  });
  const title = heading(request.per_token ? words().rankingPerToken : words().ranking);
  return [title, element("ol", {}, rows), request.approximate && note(words().relativeScores)];
}
