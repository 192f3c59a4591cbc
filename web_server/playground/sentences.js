// Gets a long text's corrections a few sentences at a time, and remembers each sentence's. So the first ones show
// early, and after an edit only the sentence that changed is sent again.

import { modelInUse } from "./models.js";
import { question, replyTo } from "./replies.js";
import { lengthOf, moved } from "./text.js";

// As in anaume/pieces.py: a request has up to 400 characters, and a sentence stays whole up to 800.
const REQUEST_CHARS = 400;
const SENTENCE = /[^]{1,800}?(?:[。．！？!?]+[」』）)]*|\.(?=\s)|$)\s*|[^]{1,800}\n|[^]{1,800}/gu;
const CODE_BLOCK = /```[^]*?```/g;

let known = { id: null };

// The service finds a protected string however it is wrapped, spaced or composed.
const plain = (text) => text.normalize("NFKD").replace(/\s/g, "");

// The service leaves a protected string or a block of code alone only if it gets all of it, so no cut is inside one.
function cutUp(whole, protect = []) {
  const [parts, bare] = [[], plain(whole)];
  const kept = [...protect, ...(whole.match(CODE_BLOCK) ?? [])].map(plain).filter((each) => bare.includes(each));
  let cut = 0;
  const isCut = (each) => bare.substring(cut - each.length + 1, cut + each.length - 1).includes(each);
  for (const text of whole.match(SENTENCE) ?? []) {
    parts.push(cut && kept.some(isCut) ? parts.pop() + text : text);
    cut += plain(text).length;
  }
  return parts;
}

function sentencesOf(whole, protect) {
  let end = 0;
  const all = cutUp(whole, protect).map((text) => ({ text, start: end, end: (end += lengthOf(text)) }));
  return all.filter(({ text }) => text.trim());
}

// The first sentences in a row that have no answer yet.
function nextRun(sentences) {
  const waiting = sentences.filter(({ text }) => !known.bySentence.has(text));
  const breaks = (each, place) =>
    place && (each.start > waiting[place - 1].end || each.end - waiting[0].start > REQUEST_CHARS);
  const count = waiting.findIndex(breaks);
  return count < 0 ? waiting : waiting.slice(0, count);
}

function remember(run, reply) {
  const corrections = reply.answer.corrections.map((each) => moved(each, run[0].start));
  for (const sentence of run) {
    const own = corrections.filter(({ start }) => sentence === run.findLast((each) => each.start <= start));
    known.bySentence.set(sentence.text, own.map((each) => moved(each, -sentence.start)));
  }
  known.reply = reply;
}

// Gives the `corrections` so far, how many sentences are `done` of `all`, the last `reply`, and the `next` question.
export function progressOf(text, options) {
  const id = JSON.stringify([options, modelInUse()]);
  if (known.id !== id) known = { id, bySentence: new Map() };
  const sentences = sentencesOf(text, options.protect);
  const run = nextRun(sentences);
  const next = run.length ? question("invocations", { ...options, text: run.map((each) => each.text).join("") }) : null;
  const reply = replyTo("correct", next);
  if (reply.answer && !reply.busy) {
    remember(run, reply);
    return progressOf(text, options);
  }
  const done = sentences.filter((each) => known.bySentence.has(each.text));
  const corrections = done.flatMap(({ text, start }) => known.bySentence.get(text).map((each) => moved(each, start)));
  return { corrections, done: done.length, all: sentences.length, reply: known.reply, next };
}
