// Small tools for drawing. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

const drawnFrom = new WeakMap();
let lastClicked;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

// The second click of a double click is dropped, or it would undo the first. A phone also counts two quick taps on
// neighbouring buttons as a double tap, so it must be the same button.
export function button(properties, action, ...children) {
  const onclick = (event) => {
    const isRepeat = event.detail > 1 && event.currentTarget === lastClicked;
    lastClicked = event.currentTarget;
    if (!isRepeat && !lastClicked.closest(".stale")) action();
  };
  return element("button", { type: "button", onclick, ...properties }, ...children);
}

// Writing the same words again would make a screen reader repeat them, and would drop a selection.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Rebuilds only when one of `inputs` has changed, so that a button lasts from its press to its release.
export function draw(container, inputs, build) {
  const before = drawnFrom.get(container);
  if (before?.length === inputs.length && inputs.every((each, place) => each === before[place])) return;
  drawnFrom.set(container, inputs);
  const old = [...container.querySelectorAll("button")];
  const focused = old.indexOf(document.activeElement);
  const kept = focused >= 0 ? focused : old.findIndex((each) => each.tabIndex === 0);
  const fragment = document.createDocumentFragment();
  for (const child of build().flat()) if (child) fragment.append(child);
  container.replaceChildren(fragment);
  const buttons = [...container.querySelectorAll("button")];
  const heir = buttons[Math.max(0, Math.min(kept, buttons.length - 1))];
  if (container.role === "toolbar") makeTabStop(container, heir);
  // Otherwise the focus would fall back to the top of the page.
  if (focused >= 0) (heir ?? byId("result")).focus({ preventScroll: true });
}

// Draws a reply's answer. An old one stays, dimmed and dead, so that the page does not jump and the focus is kept.
export function drawReply(container, reply, inputs, build) {
  draw(container, [reply.answer, ...inputs], () => (reply.answer ? build(reply) : []));
  const stale = Boolean(reply.busy);
  container.ariaBusy = stale;
  container.classList.toggle("stale", stale);
  for (const each of container.querySelectorAll("button")) each.ariaDisabled = stale || null;
}

// A row of buttons is one tab stop, and the arrow keys move within it.
export function makeTabStop(row, stop) {
  for (const each of row.children) each.tabIndex = each === stop ? 0 : -1;
}

// Moves the focus to this place in the text, in a row of buttons that each have a `range`.
export function focusAt(row, place) {
  [...row.children].find(({ range }) => range.end > place)?.focus();
}

export function moveByArrows(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return null;
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  const at = buttons.indexOf(event.target);
  const to = { ArrowLeft: at - 1, ArrowRight: (at + 1) % buttons.length, Home: 0, End: -1 }[event.key];
  if (at < 0 || to === undefined) return null;
  event.preventDefault();
  const next = buttons.at(to);
  next.focus();
  return next;
}

export const heading = (title) => element("h2", {}, title);
export const note = (text) => element("p", { className: "quiet" }, text);
export const percent = (value) => (value > 0 && value < 0.001 ? "<0.1%" : `${(100 * value).toFixed(1)}%`);

export function sized(node, share) {
  node.style.setProperty("--size", `${100 * share}%`);
  return node;
}
