// Keeps the user's work through a reload, or a visit to another page. The browser drops it when the tab is closed.

import { FIELDS, SWITCHES, state } from "./state.js";

// The number changes whenever the shape of what is kept does.
const NAME = `anaume 1 ${location.pathname}`;
const KEPT = ["language", "drafts", "profile", "model", ...SWITCHES, ...FIELDS.filter((id) => id !== "key")];

function store(changes) {
  const kept = Object.fromEntries(KEPT.map((id) => [id, state[id]]));
  try {
    sessionStorage.setItem(NAME, JSON.stringify({ ...kept, ...changes }));
    return true;
  } catch {
    return false;
  }
}

// The history of a long text can be more than the browser will store.
function save() {
  if (store({})) return;
  const latest = Object.entries(state.drafts).map(([tab, { now }]) => [tab, { past: [], now, future: [] }]);
  store({ drafts: Object.fromEntries(latest) });
}

export function resumeSession() {
  try {
    Object.assign(state, JSON.parse(sessionStorage.getItem(NAME)));
  } catch {
    // The browser forbids storage, so the page starts with its examples.
  }
  window.addEventListener("pagehide", save);
  // A phone may discard a page that is out of sight, with no further event.
  document.addEventListener("visibilitychange", save);
}
