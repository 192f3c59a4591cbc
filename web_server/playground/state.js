// Everything that the page knows. It changes only through update(), which redraws the page before it returns, so
// that no click can land on a picture of an older state.

// The ids of the controls that the state mirrors under the same names.
export const FIELDS = ["targets", "confusions", "protect", "threshold", "prefix", "count", "key"];
export const SWITCHES = ["wholeWord", "joint", "perToken", "approximate"];

export const state = {
  language: navigator.language.startsWith("ja") ? "ja" : "en",
  tab: "fill",
  drafts: {}, // By tab: its text and the text's history. See drafts.js.
  replies: {}, // By question: the last thing that the service said. See replies.js.
  catalog: null, // The last answer from /info.
  catalogError: null,

  targets: "",
  wholeWord: false,
  joint: false,
  confusions: "",
  protect: "",
  threshold: "5",
  profile: null, // The file's `name` and its `content`.
  prefix: "",
  perToken: false,
  approximate: false,
  model: "",
  count: "5",
  key: "",

  picked: null, // The heat map's chosen token, with the id of the reply that it is from.
  typing: false,
  composing: false,
  notice: null, // About the last action: the name of a message, and its values.
  refusedProfile: null, // The name of the last file that was chosen, if it is no profile.
  copied: null, // The text or the command that is on the clipboard.
};

let render = () => {};

export function onUpdate(listener) {
  render = listener;
}

export function update(changes = {}) {
  Object.assign(state, changes);
  render();
}
