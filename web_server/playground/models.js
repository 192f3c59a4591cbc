// Keeps the list of models fresh. Nothing else is asked until there is one, since it names the mask tokens.

import { call, retryDelayMs } from "./service.js";
import { state, update } from "./state.js";

const REFRESH_MS = 15_000;
const GIVE_UP_MS = 10_000;
const KEY_CODES = ["unauthorized", "forbidden"];

let newest = 0;
let failures = 0;
let timer;

const nameOf = ({ name, version }) => `${name}:${version}`;
export const defaultModel = () => (state.catalog?.models.length ? nameOf(state.catalog.models[0]) : "");
export const modelInUse = () => state.model || defaultModel();
export const modelInfo = (name = modelInUse()) => state.catalog?.models.find((model) => nameOf(model) === name);
export const maskTokens = () => (modelInfo() ? [modelInfo().mask_token] : []);

export async function refreshModels() {
  clearTimeout(timer);
  if (document.hidden && state.catalog) return; // It is refreshed when the page comes back.
  const mine = ++newest;
  const { key } = state;
  const { answer: catalog, error } = await call({ route: "info" }, key, { ms: GIVE_UP_MS, code: "unreachable" });
  if (mine !== newest) return;
  timer = setTimeout(refreshModels, error?.passing ? retryDelayMs(error, failures++) : REFRESH_MS);
  if (key !== state.key) return;
  if (error) return update({ catalogError: error });
  failures = 0;
  const gone = state.model && !catalog.available.includes(state.model);
  // The key works now, so whatever it was refused is asked again.
  const kept = Object.entries(state.replies).filter(([, reply]) => !KEY_CODES.includes(reply.error?.code));
  const replies = Object.fromEntries(kept);
  update({ catalog, catalogError: null, replies, ...(gone && { model: "", notice: ["modelGone", state.model] }) });
}
