"""Drives the playground's page, so that no test depends on the machine's speed.

The page's clock stands still unless the test moves it. Each action here returns only when the page has drawn the
answers to all its calls, except those that the test holds.
"""

import re
import time

from tests.support.services import wait_until

PHONE = {"viewport": {"width": 360, "height": 560}, "is_mobile": True, "has_touch": True}
# The page goes from one of these promises to the next, or to drawing, before any other script can run.
_TRACK_CALLS = """
window.unanswered = new Set();
for (const [owner, name] of [[window, "fetch"], [Response.prototype, "json"]]) {
    const real = owner[name];
    owner[name] = function (...given) {
        const call = { body: given[1]?.body ?? "" };
        unanswered.add(call);
        return real.apply(this, given).finally(() => unanswered.delete(call));
    };
}
"""


class Playground:
    """A page whose calls to the service the test can hold, fail or answer."""

    def __init__(self, page):
        self.page, self.text, self.sent = page, page.locator("#text"), []
        self.status, self.alert = page.get_by_role("status"), page.get_by_role("alert")
        self.labels = page.locator(".candidate:visible > :first-child")
        self.pressed = page.locator("[aria-pressed=true]:visible")
        self._held, self._rules = [], {}
        page.route(re.compile("/(info|tokenize|invocations)$"), self._route)
        page.add_init_script(_TRACK_CALLS)
        page.clock.pause_at(time.time() + 3600)  # The clock runs until this takes effect, and cannot go back.

    def _route(self, route):
        self.sent.append(route.request.post_data_json)
        self._rules.get(route.request.url.rpartition("/")[2], lambda route: route.continue_())(route)

    def answer(self, route, body, status=200, **options):
        self._rules[route] = lambda route: route.fulfill(status=status, json=body, **options)

    def fail(self, route, status, code, **options):
        self.answer(route, {"error": "'top_k' is in API terms.", "code": code}, status, **options)

    def cut_off(self, route):
        self._rules[route] = lambda route: route.abort()

    def hold(self, *routes):
        self._rules |= dict.fromkeys(routes, lambda route: self._held.append(route))

    def restore(self):
        self._rules.clear()
        while self._held:
            self._held.pop().continue_()
        self.settle()

    def settle(self):
        def all_are_held():
            bodies = self.page.evaluate("() => [...unanswered].map(({ body }) => body)")
            return set(bodies) <= {route.request.post_data for route in self._held}

        wait_until(all_are_held)

    def wait(self, seconds):
        """Moves the page's clock, which fires its timers."""
        self.settle()
        self.page.clock.fast_forward(int(1000 * seconds))
        self.settle()

    def write(self, field, value):
        self.page.locator(field).fill(value)
        self.wait(0.3)

    def click(self, target, **options):
        """`target` is a locator, or a button's name."""
        self.wait(0.6)  # Any sooner, the page could take it for the second half of a double click.
        (self.button(target) if isinstance(target, str) else target).click(**options)
        self.settle()

    def press(self, key, target=None):
        (target or self.page.keyboard).press(key)
        self.settle()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select(self, start, end):
        """In UTF-16 units, as a browser counts."""
        self.text.evaluate("(field, range) => field.setSelectionRange(...range)", [start, end])
        self.press("Enter", self.page.locator("#blank"))

    def type_at(self, place, characters):
        self.text.focus()
        self.text.evaluate("(field, at) => field.setSelectionRange(at, at)", place)
        self.page.keyboard.insert_text(characters)
        self.wait(0.3)

    def chips(self, field):
        rows = self.page.locator(f"{field}Chips ul").all()
        return [row.locator("li").all_text_contents() for row in rows]

    def clipboard(self):
        return self.page.evaluate("() => navigator.clipboard.readText()")

    def asked(self, task):
        return [each for each in self.sent if each and each.get("task") == task]


def sequence(answer, place=0, mask=0):
    return answer["masks"][mask]["candidates"][place]["sequence"]
