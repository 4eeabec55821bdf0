"""Two people sign in at an OpenID provider and approve a run, in Debian's Chromium.

Usage: sign_in_in_chromium.py ADDRESS RUN LINK_OF_RUNBELL_LOGIN

Each line that it prints asks its caller to do something, and it waits for a line back.
"""

import sys

from in_chromium import ask, chromium
from playwright.sync_api import Page, expect


def sign_in(page: Page, name: str) -> None:
    page.get_by_placeholder("Enter any login").fill(name)
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def open_as(page: Page, address: str, name: str) -> Page:
    page.goto(address)
    page.get_by_role("link", name="Continue with single sign-on").click()
    sign_in(page, name)
    return page


def approve(page: Page) -> None:
    page.locator("summary", has_text="Approve").click()
    page.get_by_role("button", name="Yes, approve").click()


def main() -> None:
    address, run, link = sys.argv[1:]
    run_page = f"{address}/runs/{run}"
    with chromium() as browser:
        outsider = open_as(browser.new_page(), run_page, "dev-9")
        expect(outsider.get_by_role("alert")).to_contain_text("the groups sales")

        first = open_as(browser.new_page(), run_page, "dev-2")
        expect(first.locator("#title")).to_contain_text("0 of 2")
        approve(first)
        expect(first.locator("#approvals")).to_contain_text("dev-2")
        expect(first.locator("#actions")).to_contain_text("already approved this plan")

        second = browser.new_page()
        second.goto(link)
        sign_in(second, "dev-3")
        second.get_by_role("button", name="Show the code").click()
        ask(f"code {second.locator('#code').inner_text()}")
        expect(first.locator("#title")).to_contain_text("applied")
        expect(first.locator("#approvals")).to_contain_text("2 of 2")

        ask("end dev-2")
        expect(first.get_by_role("heading", name="Sign in")).to_be_visible()


if __name__ == "__main__":
    main()
