"""Drives the playground's page."""

import re

PHONE = {"viewport": {"width": 360, "height": 560}, "is_mobile": True, "has_touch": True}


class Playground:
    """A page whose calls to the service the test can hold, fail or answer."""

    def __init__(self, page):
        self.page, self.text, self.sent = page, page.locator("#text"), []
        self.status, self.alert = page.get_by_role("status"), page.get_by_role("alert")
        self.labels = page.locator(".candidate:visible > :first-child")
        self.pressed = page.locator("[aria-pressed=true]:visible")
        self._held, self._rules = [], {}
        page.route(re.compile("/(info|tokenize|invocations)$"), self._route)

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

    def wait(self, seconds):
        """Moves the page's clock, which fires its timers."""
        self.page.clock.fast_forward(int(1000 * seconds))

    def write(self, field, value):
        self.page.locator(field).fill(value)
        self.wait(0.3)

    def settle(self):
        self.page.wait_for_selector("#result:not(.busy)")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select(self, start, end):
        """In UTF-16 units, as a browser counts."""
        self.text.evaluate("(field, range) => field.setSelectionRange(...range)", [start, end])
        self.page.locator("#blank").press("Enter")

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
