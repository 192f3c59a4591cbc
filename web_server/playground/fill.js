// The fill tab: make blanks, and put candidates into them.
//
// A blank is a marker typed in the text, or one of the draft's marks, which keeps its word in view.

import { candidate } from "./candidates.js";
import { LIMITS, atMost, checkCount, checkLength, checkWords } from "./checks.js";
import { button, byId, drawReply, focusAt, heading, note } from "./dom.js";
import { draft, edit } from "./drafts.js";
import { showChips, wordsIn } from "./lists.js";
import { maskTokens, modelInUse } from "./models.js";
import { question, replyTo } from "./replies.js";
import { state, update } from "./state.js";
import { byPlace, codePoints, filledIn, lengthOf, markersIn, moved, overlap, replaced, withoutSpaces } from "./text.js";
import { words } from "./words.js";

const UNKNOWN_TOKENS = ["[UNK]", "<unk>"];

const apartFrom = (ranges, others) => ranges.filter((range) => !others.some((other) => overlap(range, other)));

function blanks() {
  const { text, marks } = draft();
  return [...marks, ...apartFrom(markersIn(text, maskTokens()), marks)].sort(byPlace);
}

export function plan() {
  const { text } = draft();
  if (!text.trim()) return { hint: "noText" };
  if (checkLength(text)) return { problem: checkLength(text) };
  const tokens = question("tokenize", { text });
  if (!blanks().length) return { questions: { tokens }, hint: "noBlank" };
  const targets = wordsIn(state.targets);
  const problem = atMost(blanks().length, LIMITS.MAX_MASKS, "tooManyBlanks") ?? checkOptions(targets);
  if (problem) return { questions: { tokens }, problem };
  const body = { ...blanked(), top_k: targets.length || Number(state.count) };
  if (targets.length) body.targets = targets;
  else if (state.wholeWord) body.whole_word = true;
  else if (state.joint) body.joint = true;
  return { questions: { tokens, fill: question("invocations", body) } };
}

function checkOptions(targets) {
  if (!targets.length) return checkCount(state.wholeWord ? LIMITS.MAX_WORDS : LIMITS.MAX_BEAMS);
  return atMost(targets.length, LIMITS.MAX_TARGETS, "tooManyTargets") ?? checkWords(targets);
}

// A request can point at one blank. Several have to be written in.
function blanked() {
  const { text, marks, token } = draft();
  if (marks.length > 1 || markersIn(text, maskTokens()).length) {
    return { text: replaced(text, marks.map((mark) => ({ ...mark, word: "[MASK]" }))) };
  }
  // A token's index means something only to the model that counted it.
  if (token?.model === modelInUse()) return { text, mask_index: token.index };
  return { text, span: [marks[0].start, marks[0].end] };
}

// The answer knows best what a request pointed at: a whole word can cover more than the token that was clicked.
function marksAsHidden() {
  const { request, answer, busy } = replyTo("fill", plan().questions?.fill);
  const isPointedAt = answer && !busy && (request.span || request.mask_index);
  return isPointedAt ? answer.masks.map(({ start, end }) => ({ start, end })) : draft().marks;
}

// Adds a blank. A click on a token that is already blank takes that blank away.
export function blank(range, isToken) {
  const { text } = draft();
  const mark = withoutSpaces(codePoints(text), range);
  if (mark.start === mark.end) return update({ notice: [isToken ? "onlySpace" : "nothingSelected"] });
  const marks = marksAsHidden();
  const others = apartFrom(marks, [mark]);
  if (isToken && others.length < marks.length) return edit({ text, marks: others });
  const touched = markersIn(text, maskTokens()).filter((marker) => overlap(marker, mark));
  const isInside = touched.some(({ start, end }) => start <= mark.start && mark.end <= end);
  if (isInside) return update({ notice: ["alreadyBlank"] });
  // Half a marker would be left behind as ordinary text.
  mark.start = Math.min(mark.start, touched[0]?.start ?? Infinity);
  mark.end = Math.max(mark.end, touched.at(-1)?.end ?? 0);
  const token = range.index ? { index: range.index, model: modelInUse() } : undefined;
  edit({ text, marks: [...apartFrom(others, [mark]), mark].sort(byPlace), token });
}

export function show({ tokens = {}, fill = {} }) {
  const targets = wordsIn(state.targets);
  showChips("targets", [targets]);
  for (const id of ["wholeWord", "joint"]) {
    byId(id).disabled = targets.length > 0;
    byId(id).checked = state[id] && !targets.length;
  }
  byId("targetsOnly").hidden = !targets.length;
  drawReply(byId("tokens"), tokens, [], tokenButtons);
  if (tokens.answer && !tokens.busy) {
    const hidden = [...marksAsHidden(), ...blanks()];
    for (const each of byId("tokens").children) each.ariaPressed = hidden.some((range) => overlap(range, each.range));
  }
  drawReply(byId("candidates"), fill, [state.language], candidateGroups);
  return fill.answer && words().found(fill.answer.masks.reduce((sum, mask) => sum + mask.candidates.length, 0));
}

function tokenButtons({ request, answer }) {
  const characters = codePoints(request.text);
  const covered = ({ start, end }) => characters.slice(start, end).join("");
  return answer.tokens.flatMap((token) => {
    const ranges = UNKNOWN_TOKENS.includes(token.token) ? wordsOf(covered(token), token.start) : [token];
    const title = `${token.index}: ${token.token}`;
    return ranges.map((range) =>
      button({ title, range }, () => blank(range, true), covered(range).trim() || token.token));
  });
}

// One unknown character can make a single token of several words.
function wordsOf(text, end) {
  const segments = [...new Intl.Segmenter("ja", { granularity: "word" }).segment(text)];
  return segments.map(({ segment }) => ({ start: end, end: (end += lengthOf(segment)) }));
}

// The request's text with these words in its blanks at `places`, and the range of the first of those blanks.
function filled({ request, answer }, places, labels, sequence) {
  const markers = markersIn(request.text, maskTokens());
  // An own candidate stands for just what was blanked, even where the service hid more to compare it.
  const ranges = places.map((place) => markers[place] ?? (request.targets ? blanks() : answer.masks)[place]);
  return [filledIn(request.text, ranges, labels, sequence, answer.truncated), ranges[0]];
}

function putIn(reply, places, labels, sequence) {
  const [text, range] = filled(reply, places, labels, sequence);
  const own = blanks()[places[0]];
  if (places.length === blanks().length) {
    focusAt(byId("tokens"), own.start);
    return edit({ text });
  }
  // The other blanks keep their words, so only this one's word is taken, with any spaces that it got.
  const length = lengthOf(text) - lengthOf(reply.request.text) + range.end - range.start;
  const word = codePoints(text).slice(range.start, range.start + length).join("");
  const shifted = (mark) => moved(mark, mark.start < own.start ? 0 : length - (own.end - own.start));
  edit({ text: replaced(draft().text, [{ ...own, word }]), marks: apartFrom(draft().marks, [own]).map(shifted) });
}

function candidateGroups(reply) {
  const { request, answer: { masks, fills } } = reply;
  const title = request.targets ? words().shares : request.whole_word ? words().wholeWords : words().candidates;
  const groups = masks.map(({ candidates }, place) => [
    heading(masks.length > 1 ? words().blank(place + 1) : title),
    ...candidates.map(({ token_str: label, score, share, sequence }) =>
      candidate([label], share ?? score, () => putIn(reply, [place], [label], sequence))),
    !candidates.length && note(words().noWords),
  ]);
  if (!fills || masks.length < 2) return groups;
  const together = fills.map((fill) =>
    candidate(fill.words, fill.score, () => putIn(reply, [...masks.keys()], fill.words, fill.sequence)));
  return [[heading(words().together), ...together], ...groups];
}
