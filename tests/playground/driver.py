"""The page, as a test uses it."""

from pathlib import Path

from playwright.sync_api import expect

# A copy button says how it went only for a moment, which a poll can miss.
WATCH_LABEL = """(button) => ({
    next: new Promise((resolve) => {
        const note = () => resolve({ label: button.textContent, size: getComputedStyle(button).fontSize });
        new MutationObserver(note).observe(button, { characterData: true, subtree: true });
    }),
})"""


class Playground:
    def __init__(self, page, faults):
        self.page, self.faults = page, faults
        self.find = page.locator
        self.turns = page.locator(".turn")
        self.rows = page.locator(".row")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def type(self, text):
        self.find("#text").fill(text)
        self.find("#text").press("Enter")

    def say(self, text, until="completed"):
        return self.next_turn(lambda: self.type(text), until)

    def next_turn(self, act, until="completed"):
        """The turn that `act` starts, once it is in that state."""
        turn = self.turns.nth(self.turns.count())
        act()
        expect(turn).to_have_attribute("data-state", until)
        expect(self.find("#send")).to_have_attribute("aria-disabled", "false")
        return turn

    def select(self, number):
        """Open a frame of the first turn, or its request for 0, and give the bytes that are shown."""
        self.find(f"#row-{number}").click()
        expect(self.find("#detail h2")).to_have_text(f"Frame {number}" if number else "Request")
        return self.find("#detail .bytes").text_content().encode()

    def download(self, link):
        with self.page.expect_download() as started:
            link.click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    def label_after_click(self, button):
        watch = button.evaluate_handle(WATCH_LABEL)
        button.click()
        return watch.evaluate("watch => watch.next")

    def copy(self, button):
        assert self.label_after_click(button)["label"] == "Copied"
        return self.page.evaluate("navigator.clipboard.readText()")


def blocks_of(turn):
    return turn.locator(".answer > .group > .block")
