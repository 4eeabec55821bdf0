"""Uses the dashboard's forms while things move, in Debian's Chromium.

Usage: forms_in_chromium.py ADDRESS TOKEN
"""

import sys

from in_chromium import ask, chromium, sign_in
from playwright.sync_api import Locator, Page, expect


def open_form(page: Page, label: str, comment: str) -> Locator:
    page.locator("summary", has_text=label).click()
    form = page.locator(".ask-first[open] form")
    form.get_by_label("Comment").fill(comment)
    return form


def a_run_moves_under_an_open_form(page: Page, address: str, posts: list[str]) -> None:
    page.goto(address + ask("run acme/moved"))
    form = open_form(page, "Approve", "CHG-1 <b>é")
    button = form.get_by_role("button")
    button.hover()
    place = button.bounding_box()
    ask("confirm")
    expect(page.locator("#title")).to_contain_text("applying")
    expect(page.locator("#held")).to_contain_text("Things have moved on")
    expect(form.get_by_label("Comment")).to_have_value("CHG-1 <b>é")
    expect(form.get_by_label("Comment")).to_be_focused()
    assert button.bounding_box() == place

    button.click()
    expect(page.locator("#notice")).to_contain_text("CHG-1 <b>é")
    page.mouse.move(0, 0)
    sent = len(posts)
    page.reload()
    expect(page.locator("#notice")).to_contain_text("cannot be confirmed")
    assert len(posts) == sent
    ask("release")
    expect(page.locator("#title")).to_contain_text("applied")
    expect(page.locator("#notice")).to_be_empty()


def a_run_moves_under_the_pointer(page: Page, address: str) -> None:
    page.goto(address + ask("run acme/pointed"))
    button = page.locator("summary", has_text="Approve")
    button.hover()
    place = button.bounding_box()
    ask("confirm")
    expect(page.locator("#title")).to_contain_text("applying")
    expect(page.locator("#held")).not_to_be_empty()
    assert button.bounding_box() == place
    page.mouse.move(0, 0)
    expect(page.locator("summary")).to_have_text(["Cancel the run"])
    expect(page.locator("#held")).to_be_empty()


def the_service_is_down_on_submit(page: Page, address: str, posts: list[str]) -> None:
    page.goto(address + ask("run acme/outage"))
    form = open_form(page, "Approve", "CHG-2")
    ask("kill")
    form.get_by_role("button").click()
    expect(form.get_by_role("alert")).to_contain_text("Your text is kept")
    expect(form.get_by_label("Comment")).to_have_value("CHG-2")
    ask("serve")
    sent = len(posts)
    form.get_by_role("button").dblclick()
    expect(page.locator("#decisions")).to_contain_text("CHG-2")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(posts) == sent + 1


def a_group_grows_under_its_form(page: Page, address: str) -> None:
    page.goto(address + ask("rollout"))
    expect(page.locator("#plans")).to_contain_text("2 workspaces: 1 to add")
    form = open_form(page, "Approve 2 runs", "CHG-3")
    page.mouse.move(0, 0)
    ask("release")
    expect(page.locator("#graph")).to_contain_text("3 waiting")
    expect(page.locator("#held")).not_to_be_empty()
    form.get_by_label("Comment").press("Enter")
    expect(page.locator("#notice")).to_have_text("2 runs confirmed.")
    expect(page.locator("#graph")).to_contain_text("1 waiting, 2 succeeded")


def the_service_hangs(page: Page) -> None:
    expect(page.get_by_role("status")).to_have_text("Live")
    ask("freeze")
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    ask("thaw")
    expect(page.get_by_role("status")).to_have_text("Live")


def main() -> None:
    address, token = sys.argv[1:]
    with chromium() as browser:
        page, posts, errors = browser.new_page(), [], []
        page.on("request", lambda it: it.method == "POST" and posts.append(it.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        sign_in(page, address, token)
        a_run_moves_under_an_open_form(page, address, posts)
        a_run_moves_under_the_pointer(page, address)
        the_service_is_down_on_submit(page, address, posts)
        a_group_grows_under_its_form(page, address)
        the_service_hangs(page)
        assert not errors, errors


if __name__ == "__main__":
    main()
