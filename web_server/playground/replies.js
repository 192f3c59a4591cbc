// Gets answers to the questions that the state implies. A question is {route, body}, and a reply counts only for
// the very question that it was given to, so neither a late nor a failed one can pass for the current text's.

import { maskTokens, modelInUse, refreshModels } from "./models.js";
import { call, retryDelayMs } from "./service.js";
import { state, update } from "./state.js";

// By default the service gives up after 55 seconds, so a longer silence means that the connection hangs.
const LIMIT = { ms: 60_000, code: "deadline_exceeded" };
const SLOW_MS = 10_000;

const running = new Map(); // By name: {id, controller, isSlow}.

export const isSlow = () => [...running.values()].some((each) => each.isSlow);

const idOf = (question) => question && JSON.stringify([question, modelInUse(), state.key]);

export function question(route, body) {
  return { route, body: state.model ? { ...body, model: state.model } : body };
}

// What there is to show for a question. While it is `busy`, the `answer` is an older one, with its own `request`.
export function replyTo(name, asked) {
  if (!asked) return {};
  if (!state.catalog) return state.catalogError ? { error: state.catalogError } : { busy: true };
  const reply = state.replies[name];
  return reply?.id === idOf(asked) ? reply : { ...reply, error: null, busy: true };
}

// Asks what has no reply yet, and drops what is no longer wanted, so that the service stops working on it.
export function pursue(questions) {
  for (const [name, { id, controller }] of running) {
    if (id === idOf(questions[name])) continue;
    controller.abort();
    running.delete(name);
  }
  if (state.typing || state.composing || !state.catalog) return;
  for (const [name, asked] of Object.entries(questions)) {
    const reply = state.replies[name];
    const settled = reply?.id === idOf(asked) && !reply?.error?.passing;
    if (asked && !settled && !running.has(name)) ask(name, asked);
  }
}

// Whether the list of models is behind: the default has changed, or this request made the service load a model.
const isNews = (answer) => (answer.model && answer.model !== modelInUse()) || !maskTokens().length;

async function ask(name, asked) {
  const id = idOf(asked);
  const controller = new AbortController();
  const entry = { id, controller };
  running.set(name, entry);
  setTimeout(() => {
    entry.isSlow = true;
    update();
  }, SLOW_MS);
  for (let failures = 0; !controller.signal.aborted; failures++) {
    const result = await call(asked, state.key, LIMIT, controller.signal);
    if (controller.signal.aborted) return;
    const { answer, error } = result;
    if (!error?.passing) running.delete(name);
    if (answer ? failures || isNews(answer) : error.code === "unknown_model") refreshModels();
    update({ replies: { ...state.replies, [name]: { id, request: asked.body, ...result } } });
    if (!error?.passing) return;
    await new Promise((resume) => setTimeout(resume, retryDelayMs(error, failures)));
  }
}

export function retryNow() {
  pursue({});
  const replies = Object.fromEntries(Object.entries(state.replies).filter(([, reply]) => !reply.error));
  update({ replies, catalogError: null });
  refreshModels();
}
