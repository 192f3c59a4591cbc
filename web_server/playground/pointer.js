// Keeps the second half of a double click or a double tap from landing on whatever has moved under the pointer.

const DOUBLE_MS = 500;
const NEAR_PIXELS = 30;

let last = null;

const topOf = (node) => node.getBoundingClientRect().top;

function isStray({ detail, clientX, clientY }) {
  if (!last || (detail < 2 && performance.now() - last.time > DOUBLE_MS)) return false;
  return Math.hypot(clientX - last.clientX, clientY - last.clientY) < NEAR_PIXELS && topOf(last.target) !== last.top;
}

function guard(event) {
  const { type, detail, target, clientX, clientY } = event;
  if (!detail) return; // It came from the keyboard.
  if (isStray(event)) {
    event.preventDefault();
    event.stopPropagation();
  } else if (type === "click") {
    last = { time: performance.now(), target, top: topOf(target), clientX, clientY };
  }
}

export function dropStrayClicks() {
  // It is the press that would give a field the focus, and so open a phone's keyboard.
  for (const type of ["mousedown", "click"]) window.addEventListener(type, guard, { capture: true });
}
