// Starts the playground, and connects its controls to the state.

import { openProfile } from "./correct.js";
import { byId, makeTabStop, moveByArrows } from "./dom.js";
import { redo, undo } from "./drafts.js";
import { listenToTyping } from "./editor.js";
import { blank } from "./fill.js";
import { refreshModels } from "./models.js";
import { dropStrayClicks } from "./pointer.js";
import { TABS, render } from "./render.js";
import { retryNow } from "./replies.js";
import { resumeSession } from "./session.js";
import { onUpdate, state, update } from "./state.js";
import { lengthOf } from "./text.js";

// A heading and its first five candidates fit on a phone's screen.
const ROWS_TO_REVEAL = 6;

let awaited = null; // The part of the page that will answer the last click.

function openTab(tab) {
  window.history.replaceState(null, "", `#${tab}`);
  update({ tab, notice: null });
}

function followAddress() {
  const tab = location.hash.slice(1);
  update(Object.hasOwn(TABS, tab) ? { tab } : {});
}

function blankSelection() {
  const { value, selectionStart, selectionEnd } = byId("text");
  blank({ start: lengthOf(value.slice(0, selectionStart)), end: lengthOf(value.slice(0, selectionEnd)) });
}

async function copy(text, selectIt) {
  let done = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  // Over plain HTTP to another host, browsers offer only the older way, which copies the selection.
  if (!done) {
    selectIt();
    done = document.execCommand("copy");
  }
  if (done) update({ copied: text });
}

// On a phone, the answer to a click can be below the screen. Typing never scrolls, since that would hide the caret.
function revealAnswer() {
  if (state.typing) awaited = null;
  if (!awaited || byId("result").classList.contains("busy")) return;
  const part = byId("failure").hidden ? awaited : byId("failure");
  awaited = null;
  // The best come first, so the top has the last word.
  const rows = [...part.children].slice(0, ROWS_TO_REVEAL);
  for (const row of rows.reverse()) row.scrollIntoView({ block: "nearest" });
}

function answeredIn(id) {
  return () => {
    awaited = byId(id);
    revealAnswer();
  };
}

byId("tabs").onclick = ({ target }) => target.value && openTab(target.value);
byId("tabs").onkeydown = (event) => moveByArrows(event)?.click();
for (const row of [byId("tokens"), byId("heat")]) {
  row.addEventListener("keydown", moveByArrows);
  row.addEventListener("focusin", ({ target }) => target !== row && makeTabStop(row, target));
}
byId("language").onclick = () => update({ language: state.language === "ja" ? "en" : "ja" });
byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("blank").onclick = blankSelection;
byId("retry").onclick = () => {
  byId("result").focus({ preventScroll: true }); // The button is about to go.
  retryNow();
};
byId("copy").onclick = () => copy(byId("curl").textContent, () => getSelection().selectAllChildren(byId("curl")));
byId("copyText").onclick = () => copy(byId("text").value, () => byId("text").select());
byId("profileButton").onclick = () => (state.profile ? update({ profile: null }) : byId("profile").click());
byId("profile").onchange = async ({ target }) => {
  if (target.files.length) await openProfile(target.files[0]);
  target.value = ""; // Or choosing the same file again would do nothing.
};
// The service does one of these two at a time.
byId("wholeWord").onchange = ({ target }) => update({ wholeWord: target.checked, joint: false });
byId("joint").onchange = ({ target }) => update({ joint: target.checked, wholeWord: false });
for (const id of ["perToken", "approximate"]) byId(id).onchange = ({ target }) => update({ [id]: target.checked });
byId("model").onchange = ({ target }) => update({ model: target.value, notice: null });
byId("model").onfocus = refreshModels;
for (const id of ["tokens", "blank"]) byId(id).addEventListener("click", answeredIn("candidates"));
for (const id of ["wholeWord", "joint"]) byId(id).addEventListener("change", answeredIn("candidates"));
byId("heat").addEventListener("click", answeredIn("alternatives"));
document.addEventListener("visibilitychange", refreshModels);
window.addEventListener("online", retryNow);
window.addEventListener("hashchange", followAddress);

resumeSession();
dropStrayClicks();
listenToTyping();
onUpdate(() => {
  render();
  revealAnswer();
});
followAddress();
refreshModels();
