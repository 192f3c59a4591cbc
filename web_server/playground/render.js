// Makes the page match the state.
//
// A tab is a module with two functions. plan() says what the state calls for: `questions` by name, and a `hint` or a
// `problem` if something is missing. show() draws the replies to those questions, and returns a summary. A tab that
// asks in parts also plans their `progress`, and the `whole` reply that they add up to.

import * as correct from "./correct.js";
import { byId, draw, setText } from "./dom.js";
import { canRedo, canUndo, draft } from "./drafts.js";
import * as fill from "./fill.js";
import { defaultModel, modelInfo } from "./models.js";
import * as rank from "./rank.js";
import { isSlow, pursue, replyTo } from "./replies.js";
import * as score from "./score.js";
import { asCurl } from "./service.js";
import { SWITCHES, state } from "./state.js";
import { codePoints, languageOf, sharedEnds } from "./text.js";
import { explain, say, words } from "./words.js";

export const TABS = { fill, score, correct, rank };

let shownText;

export function render() {
  const plan = TABS[state.tab].plan();
  const { questions = {} } = plan;
  pursue(questions);
  const replies = Object.fromEntries(Object.entries(questions).map(([name, asked]) => [name, replyTo(name, asked)]));
  showLabels();
  showEditor();
  showModels();
  showOutcome(Object.values(replies), TABS[state.tab].show(replies, plan), plan);
  showRequest(plan.whole ?? replies[state.tab] ?? {});
}

function showLabels() {
  document.documentElement.lang = state.language;
  byId("language").lang = state.language === "ja" ? "en" : "ja";
  for (const each of document.querySelectorAll("[data-word]")) setText(each, words()[each.dataset.word]);
  for (const each of document.querySelectorAll("[data-label]")) each.ariaLabel = words()[each.dataset.label];
  for (const each of document.querySelectorAll("[data-tabs]")) each.hidden = !each.dataset.tabs.includes(state.tab);
  for (const tab of byId("tabs").children) {
    setText(tab, words().tabs[tab.value]);
    tab.ariaSelected = tab.value === state.tab;
    tab.tabIndex = tab.value === state.tab ? 0 : -1;
  }
  for (const id of SWITCHES) byId(id).checked = state[id];
  byId("panel").className = state.tab;
  byId("panel").setAttribute("aria-labelledby", `tab-${state.tab}`);
  setText(byId("textLabel"), state.tab === "rank" ? words().lines : words().text);
  setText(byId("hint"), words().hints[state.tab]);
}

function showEditor() {
  const field = byId("text");
  const { text } = draft();
  // Only a new text is written. The field can be ahead of the state, as when Firefox ends a composition.
  if (text !== shownText && text !== field.value) {
    const [, back] = sharedEnds(codePoints(field.value), codePoints(text));
    const caret = codePoints(text).slice(0, -back || undefined).join("").length;
    field.value = text;
    // The caret goes to the change, as after any undo. Safari would take the focus along with it.
    if (document.activeElement === field) field.setSelectionRange(caret, caret);
  }
  shownText = text;
  for (const id of ["text", "tokens", "heat"]) byId(id).lang = languageOf(text);
  // Unlike `disabled`, this lets a button keep the focus after the last step.
  byId("undo").ariaDisabled = !canUndo();
  byId("redo").ariaDisabled = !canRedo();
  setText(byId("copyText"), state.copied === text ? words().copied : words().copyText);
  setText(byId("notice"), state.notice ? say(state.notice) : "");
}

function showModels() {
  const names = state.catalog?.available ?? [];
  const label = words().defaultModel(defaultModel());
  draw(byId("model"), [label, ...names], () => [new Option(label, ""), ...names.map((name) => new Option(name))]);
  if (byId("model").value !== state.model) byId("model").value = state.model;
}

function showOutcome(replies, summary, { hint, problem, progress }) {
  const failed = replies.find((reply) => reply.error);
  const busy = !failed && replies.some((reply) => reply.busy);
  // Half-typed input is not yet a mistake.
  const mistake = problem && !state.typing && !state.composing ? say(problem) : "";
  const message = failed ? explain(failed, Boolean(state.key.trim())) : mistake;
  setText(byId("error"), message);
  byId("failure").hidden = !message;
  byId("retry").hidden = !failed || ["invalid_request", "limit_exceeded"].includes(failed.error.code);
  byId("key").ariaInvalid = failed?.error.code === "unauthorized";
  byId("result").classList.toggle("busy", busy);
  const working = progress?.done ? words().checked(progress.done, progress.all) : words().working;
  const waiting = isSlow() ? words().slow : working;
  setText(byId("status"), busy ? waiting : summary || (hint && !failed ? words()[hint] : ""));
}

function showRequest({ request, answer, timing, busy }) {
  byId("request").hidden = !answer;
  byId("request").inert = Boolean(busy);
  if (!answer) return;
  const model = modelInfo(answer.model);
  const details = [
    answer.model,
    model && `${model.backend}, ${model.device}, ${model.precision}`,
    timing.map(([name, ms]) => `${words().timing[name] ?? name} ${ms.toFixed(0)} ms`).join(", "),
    answer.truncated && words().truncated,
  ];
  setText(byId("details"), details.filter(Boolean).join(" · "));
  const keyed = Boolean(state.key.trim());
  const command = asCurl(request, keyed && words().keyReminder);
  setText(byId("curl"), command);
  byId("keyNeeded").hidden = !keyed;
  setText(byId("copy"), state.copied === command ? words().copied : words().copy);
}
