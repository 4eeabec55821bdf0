"""Uses the dashboard as a person would, in Debian's Chromium.

Usage: in_chromium.py ADDRESS TOKEN

Each line that it prints asks its caller to do something, and it waits for a line back.
"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

MESSAGE = "<script>window.pwned = 1</script><img src=x onerror='window.pwned = 1'>"


def ask(request: str) -> str:
    print(request, flush=True)
    return sys.stdin.readline().strip()


def sign_in(page: Page, address: str, token: str) -> None:
    page.goto(address)
    page.get_by_label("API token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")


def use(page: Page, address: str, token: str) -> None:
    sign_in(page, address, token)
    expect(page.get_by_text("Connect your first workspace")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("Live")
    assert page.evaluate("document.cookie") == ""
    # A reload would lose it.
    page.evaluate("window.loaded = true")

    ask(f"start {MESSAGE}")
    expect(page.locator("#at-work")).to_contain_text("planning")
    expect(page.locator("#at-work")).to_contain_text(MESSAGE)
    ask("restart")
    expect(page.get_by_role("status")).to_have_text("Live")
    ask("release")
    expect(page.locator("#yours")).to_contain_text("acme/web")
    assert page.evaluate("window.loaded && !window.pwned")

    page.locator("#yours").get_by_role("link").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(MESSAGE)
    page.locator("summary", has_text="Approve").press("Enter")
    expect(page.locator("details[open]")).to_contain_text("1 to add")
    page.locator("details[open]").get_by_label("Comment").fill("CHG-7")
    page.get_by_role("button", name="Yes, approve").click()
    expect(page.locator("details[open]")).to_have_count(0)
    expect(page.locator("#title")).to_contain_text("applying")
    page.mouse.move(0, 0)
    page.evaluate("window.loaded = true")
    ask("release")
    expect(page.locator("#title")).to_contain_text("applied")
    expect(page.locator("#decisions")).to_contain_text("Confirmed by approver")
    expect(page.locator("summary")).to_have_count(0)
    assert page.evaluate("window.loaded && !window.pwned")

    ask("revoke")
    expect(page.get_by_label("API token")).to_be_visible()


@contextmanager
def chromium() -> Iterator[Browser]:
    """It can reach nothing but loopback."""
    program = shutil.which("chromium")
    assert program, "there is no chromium on the PATH"
    expect.set_options(timeout=40_000)
    rules = "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[f"--host-resolver-rules={rules}"]
        )


def main() -> None:
    address, token = sys.argv[1:]
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: errors.append(message.text))
        use(page, address, token)
        # The restarts make some requests fail; a breach of the policy is logged too.
        assert all("Failed to load resource" in error for error in errors), errors


if __name__ == "__main__":
    main()
