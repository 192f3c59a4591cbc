// A candidate as a bar to click. The fill and score tabs share it.

import { button, element, percent, sized } from "./dom.js";
import { CONTINUATION, languageOf } from "./text.js";
import { words } from "./words.js";

// `labels` has a token for each blank that it fills, as the service writes it.
export function candidate(labels, share, action) {
  const label = labels.map((each) => each.replace(CONTINUATION, "").trim() || "␣").join(" · ");
  const parts = [
    element("span", { lang: languageOf(label) }, label),
    labels.length === 1 && CONTINUATION.test(labels[0]) && element("small", {}, words().continuesWord),
    element("span", {}, percent(share)),
  ];
  return sized(button({ className: "candidate bar" }, action, parts), share);
}
