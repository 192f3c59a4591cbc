// The playground's state, and what changes it.

import { asCurl, call } from "./service.js";
import { bar, byId, group, moveAmongTokens, showModels, showTokens } from "./view.js";
import { WORDS } from "./words.js";

const TYPING_PAUSE_MS = 200;
const text = byId("text");

let language = navigator.language.startsWith("ja") ? "ja" : "en";
let models = [];
let marked = null; // {mask_index} or {span}, for a text with no [MASK] of its own.
let pending = new AbortController();
let typingTimer;

const words = () => WORDS[language];
// The service counts code points, where a JavaScript string counts UTF-16 units.
const codePoints = (string) => Array.from(string);
const isMarker = (string) =>
  string.normalize("NFKC").includes("[MASK]") || models.some((model) => string.includes(model.mask_token));

function setText(value) {
  text.value = value;
  marked = null;
  refresh();
}

function replaced(source, edits) {
  const characters = codePoints(source);
  for (const { start, end, word } of edits.toReversed()) characters.splice(start, end - start, word);
  return characters.join("");
}

function blank(start, end, mark) {
  if (isMarker(text.value)) return setText(replaced(text.value, [{ start, end, word: "[MASK]" }]));
  marked = JSON.stringify(marked) === JSON.stringify(mark) ? null : mark;
  refresh();
}

function blankSelection() {
  const [start, end] = [text.selectionStart, text.selectionEnd].map((at) => codePoints(text.value.slice(0, at)).length);
  if (start === end) showError(words().nothingSelected);
  else blank(start, end, { span: [start, end] });
}

function putIn(source, masks, labels) {
  const edits = masks.map((mask, place) => ({ ...mask, word: labels[place].replace(/^##(?=.)/, "").trim() }));
  setText(replaced(source, edits));
  // The clicked button is about to go, and focus would fall back to the top of the page.
  byId("blank").focus({ preventScroll: true });
}

function fillRequest(base) {
  const targets = byId("targets").value.split(/[,，、]/).map((target) => target.trim()).filter(Boolean);
  const request = { ...base, ...marked, top_k: targets.length || Number(byId("count").value) || 5 };
  if (targets.length) request.targets = targets;
  else if (byId("joint").checked) request.joint = true;
  return request;
}

function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

function clearAnswer(status) {
  byId("answer").replaceChildren();
  byId("status").textContent = status;
  byId("request").hidden = true;
}

function showAnswer(request, { content: answer, timing }) {
  const groups = answer.masks.map((mask, place) => {
    const kind = request.targets ? words().shares : words().candidates;
    const bars = mask.candidates.map(({ token_str: label, score, share }) =>
      bar(label, share ?? score, () => putIn(request.text, [mask], [label])));
    return group(answer.masks.length > 1 ? `${words().blank} ${place + 1}` : kind, bars);
  });
  if (answer.fills && answer.masks.length > 1) {
    const bars = answer.fills.map((fill) =>
      bar(fill.words.join(" · "), fill.score, () => putIn(request.text, answer.masks, fill.words)));
    groups.unshift(group(words().together, bars));
  }
  byId("answer").replaceChildren(...groups.flat());
  const model = models.find(({ name, version }) => `${name}:${version}` === answer.model);
  byId("status").textContent = [
    answer.model,
    model && `${model.backend}, ${model.device}, ${model.precision}`,
    timing.map(([name, ms]) => `${words().timing[name] ?? name} ${ms.toFixed(0)} ms`).join(", "),
    answer.truncated && words().truncated,
  ].filter(Boolean).join(" · ");
  byId("curl").textContent = asCurl(request, Boolean(byId("key").value));
  byId("copy").textContent = words().copy;
  byId("request").hidden = false;
}

async function refresh() {
  clearTimeout(typingTimer);
  pending.abort();
  pending = new AbortController();
  const { signal } = pending;
  const ask = (route, body) => call(route, body, byId("key").value.trim(), signal);
  try {
    if (!models.length) {
      const info = (await ask("info")).content;
      models = info.models;
      showModels(info.available, words().defaultModel);
    }
    const base = { text: text.value, ...(byId("model").value && { model: byId("model").value }) };
    const tokens = base.text.trim() ? (await ask("tokenize", base)).content.tokens : [];
    const characters = codePoints(base.text);
    const hasMarker = ({ start, end }) => isMarker(characters.slice(start, end).join(""));
    const isBlank = (token) =>
      token.index === marked?.mask_index || (token.start < marked?.span?.[1] && token.end > marked?.span?.[0]) ||
      hasMarker(token);
    showTokens(tokens, characters, isBlank, (token) => blank(token.start, token.end, { mask_index: token.index }));
    byId("tokens").inert = false;
    const request = fillRequest(base);
    if (marked || isMarker(base.text)) showAnswer(request, await ask("invocations", request));
    else clearAnswer(words().noBlank);
    showError("");
  } catch (error) {
    if (signal.aborted) return;
    clearAnswer("");
    showError([words().errors[error.code], error.message].filter(Boolean).join(" "));
  }
}

function onTyping(event) {
  clearTimeout(typingTimer);
  if (event.target === text) {
    // Offsets into the old text must not be used on the new.
    marked = null;
    pending.abort();
    byId("answer").replaceChildren();
    byId("tokens").inert = true;
  }
  if (event.target.id === "key") models = [];
  if (!event.isComposing) typingTimer = setTimeout(refresh, TYPING_PAUSE_MS);
}

function translate() {
  document.documentElement.lang = language;
  for (const each of document.querySelectorAll("[data-word]")) each.textContent = words()[each.dataset.word];
  byId("tokens").ariaLabel = words().tokens;
}

async function copy() {
  getSelection().selectAllChildren(byId("curl"));
  // Over plain HTTP to another host, browsers offer only the older way.
  const done = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  if (done || document.execCommand("copy")) byId("copy").textContent = words().copied;
}

for (const id of ["text", "targets", "count", "key"]) {
  for (const kind of ["input", "compositionend"]) byId(id).addEventListener(kind, onTyping);
}
byId("joint").onchange = refresh;
byId("model").onchange = () => setText(text.value);
byId("blank").onclick = blankSelection;
byId("copy").onclick = copy;
byId("tokens").onkeydown = moveAmongTokens;
byId("language").onclick = () => {
  const untouched = text.value === words().example;
  language = language === "ja" ? "en" : "ja";
  translate();
  if (untouched) setText(words().example);
  else refresh();
};

translate();
setText(words().example);
