// Draws tokens and candidates. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function showTokens(tokens, characters, isBlank, onPick) {
  const list = byId("tokens");
  const focused = [...list.children].indexOf(document.activeElement);
  const buttons = document.createDocumentFragment();
  tokens.forEach((token, place) => {
    const covered = characters.slice(token.start, token.end).join("").trim();
    const properties = { type: "button", title: `${token.index}: ${token.token}`, onclick: () => onPick(token) };
    const button = element("button", properties, covered || token.token);
    button.tabIndex = place === Math.max(0, Math.min(focused, tokens.length - 1)) ? 0 : -1;
    button.setAttribute("aria-pressed", isBlank(token));
    buttons.append(button);
  });
  list.replaceChildren(buttons);
  list.children[focused]?.focus();
}

// The tokens are one tab stop, and the arrow keys move within it.
export function moveAmongTokens(event) {
  const { target, currentTarget: list } = event;
  const next = {
    ArrowLeft: target.previousElementSibling,
    ArrowRight: target.nextElementSibling,
    Home: list.firstElementChild,
    End: list.lastElementChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

export function group(title, bars) {
  return [element("h2", {}, title), ...bars];
}

export function bar(label, value, onclick) {
  const percent = value > 0 && value < 0.001 ? "<0.1%" : `${(100 * value).toFixed(1)}%`;
  const parts = [element("span", { lang: "ja" }, label), element("span", {}, percent)];
  const button = element("button", { type: "button", className: "candidate", onclick }, ...parts);
  button.style.setProperty("--size", `${100 * value}%`);
  return button;
}

export function showModels(names, defaultLabel) {
  const picker = byId("model");
  const chosen = picker.value;
  const options = names.map((name) => new Option(name, name, false, name === chosen));
  picker.replaceChildren(...(names.length === 1 ? [] : [new Option(defaultLabel, "")]), ...options);
}
