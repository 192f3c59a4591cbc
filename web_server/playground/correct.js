// The correct tab: corrections to accept or reject one by one.
//
// Each decision is one of the draft's marks, so it outlasts typing elsewhere and any change of the options. The service
// is asked about the text without the accepted corrections, so accepting one calls for no new request.

import { LIMITS, atMost, checkLength, checkWords } from "./checks.js";
import { button, byId, draw, element, heading, note, setText } from "./dom.js";
import { draft, edit } from "./drafts.js";
import { entriesOf, showChips, wordsIn } from "./lists.js";
import { question } from "./replies.js";
import { progressOf } from "./sentences.js";
import { state, update } from "./state.js";
import { byPlace, codePoints, languageOf, lengthOf, overlap, replaced } from "./text.js";
import { words } from "./words.js";

const CONTEXT_CHARS = 10;
const SCRIPTS = { longVowel: /^ー$/, kanji: /^\p{sc=Han}$/u, hiragana: /^\p{sc=Hira}$/u, katakana: /^\p{sc=Kana}$/u };

const groups = () => state.confusions.split("\n").map(entriesOf);
const isAccepted = ({ decision }) => decision === "accept";
const isSame = (one, other) => !byPlace(one, other) && one.replacement === other.replacement;
const clash = (one, other) => overlap(one, other) || !byPlace(one, other);

// The text with this `side` of each accepted correction written in, and the marks at their places in that text.
function written(side, { text, marks }) {
  let shift = 0;
  const placed = marks.map((mark) => {
    const [start, length] = [mark.start + shift, lengthOf(isAccepted(mark) ? mark[side] : mark.original)];
    shift += length - (mark.end - mark.start);
    return { ...mark, start, end: start + length };
  });
  const edits = marks.filter(isAccepted).map((mark) => ({ ...mark, word: mark[side] }));
  return { text: replaced(text, edits), marks: placed };
}

export function plan() {
  const { text } = written("original", draft());
  if (!text.trim()) return { hint: "noText" };
  const lines = groups();
  const [confusions, protect] = [lines.filter((group) => group.length), wordsIn(state.protect)];
  const problem = checkLength(text) ?? checkOptions(lines, confusions);
  if (problem) return { problem };
  const options = {
    task: "correct",
    ...(confusions.length && { confusions }),
    ...(protect.length && { protect }),
    threshold: Number(state.threshold),
    ...(state.profile && { profile: state.profile.content }),
  };
  const progress = progressOf(text, options);
  const request = question("invocations", { ...options, text }).body;
  const whole = progress.reply && { ...progress.reply, request, busy: Boolean(progress.next) };
  return { questions: { correct: progress.next }, progress, whole };
}

function checkOptions(lines, confusions) {
  const lonely = lines.findIndex((group) => group.length === 1);
  if (lonely >= 0) return ["lonelyGroup", lonely + 1];
  if (confusions.length && state.profile) return ["groupsAndProfile"];
  if (!state.threshold || !(Number(state.threshold) >= 0)) return ["badThreshold"];
  const largest = confusions.reduce((most, group) => Math.max(most, group.length), 0);
  return checkWords(confusions.flat()) ?? atMost(largest, LIMITS.MAX_GROUP_SIZE, "groupTooLarge");
}

export async function openProfile(file) {
  const json = file.size <= LIMITS.MAX_BODY_BYTES ? new Response(file).json() : null;
  const content = await json?.catch(() => null);
  if (!content?.format_version) return update({ refusedProfile: file.name });
  update({ profile: { name: file.name, content }, refusedProfile: null });
}

function decide(corrections, decision) {
  const { text, marks } = written("original", draft());
  const givesWay = (mark) => corrections.some((each) => (decision === "accept" ? clash : isSame)(each, mark));
  const decided = [...marks.filter((mark) => !givesWay(mark)), ...corrections.map((each) => ({ ...each, decision }))];
  edit(written("replacement", { text, marks: decided.sort(byPlace) }));
}

// What was accepted, and whatever else the service found, each with any decision on it.
function listed(found, characters, marks) {
  const accepted = marks.filter(isAccepted);
  // One that reaches into the next sentence is remembered even when that sentence has changed.
  const applies = (each) => characters.slice(each.start, each.end).join("") === each.original;
  const others = found.filter((each) => applies(each) && !accepted.some((mark) => clash(mark, each)));
  return [...accepted, ...others.map((each) => marks.find((mark) => isSame(mark, each)) ?? each)].sort(byPlace);
}

export function show(replies, { progress }) {
  showOptions();
  const { text, marks } = written("original", draft());
  const characters = codePoints(text);
  const corrections = progress ? listed(progress.corrections, characters, marks) : [];
  const rows = corrections.map((each) => ({ ...each, ...contextOf(each, characters) }));
  const isDone = progress && !progress.next;
  const nothing = isDone && !rows.length && (state.confusions.trim() ? "nothingInGroups" : "nothingBuiltIn");
  draw(byId("corrections"), [JSON.stringify(rows), nothing, state.language], () =>
    nothing ? [note(words()[nothing])] : correctionList(corrections, rows));
  byId("corrections").ariaBusy = Boolean(replies.correct?.busy);
  return isDone && words().toDecide(rows.length, rows.filter((each) => !each.decision).length);
}

function showOptions() {
  showChips("confusions", groups());
  showChips("protect", [wordsIn(state.protect)]);
  setText(byId("profileName"), state.profile?.name ?? "");
  setText(byId("profileError"), state.refusedProfile ? words().notProfile(state.refusedProfile) : "");
  setText(byId("profileButton"), state.profile ? words().removeProfile : words().chooseProfile);
}

function contextOf({ start, end }, characters) {
  const [from, to] = [Math.max(0, start - CONTEXT_CHARS), end + CONTEXT_CHARS];
  return {
    before: (from ? "…" : "") + characters.slice(from, start).join(""),
    after: characters.slice(end, to).join("") + (to < characters.length ? "…" : ""),
  };
}

function correctionList(corrections, rows) {
  if (!rows.length) return [];
  const rest = corrections.filter((each) => !each.decision);
  const properties = { id: "acceptRest", ariaDisabled: !rest.length || null };
  const acceptRest = rows.length > 1 && button(properties, () => decide(rest, "accept"), words().acceptRest);
  const items = rows.map((each, place) => row(each, (decision) => decide([corrections[place]], decision)));
  return [element("div", { className: "titled" }, heading(words().corrections), acceptRest), element("ul", {}, items)];
}

function row({ before, after, original, replacement, gain, decision = "" }, choose) {
  const change = [["del", original], ["ins", replacement]].map(([tag, it]) => it && element(tag, {}, oneLine(it)));
  // Look-alikes look alike, so the row also says which script each is from.
  const summary = `${named(original)} → ${named(replacement)}`;
  const choices = ["accept", "reject"].map((value) => {
    const properties = { ariaLabel: `${words()[value]}: ${summary}`, ariaPressed: value === decision };
    return button(properties, () => choose(value), words()[value]);
  });
  return element(
    "li",
    { className: decision },
    element("p", { className: "context", lang: languageOf(before + original + after) }, before, change, after),
    note(`${summary}\n${words().gain(gain.toFixed(1))}`),
    element("div", { className: "choices" }, choices),
  );
}

const oneLine = (string) => string.replaceAll("\n", "↵");

function named(string) {
  const script = Object.keys(SCRIPTS).find((name) => SCRIPTS[name].test(string));
  return script ? words().inScript(string, words().scripts[script]) : oneLine(string) || words().nothing;
}
