"""Visits every page at two widths, in light and dark, and runs axe-core on each.

Usage: tour_in_chromium.py ADDRESS TOKEN
"""

import os
import re
import sys
from pathlib import Path

from in_chromium import ask, chromium, sign_in
from playwright.sync_api import Page, expect

AXE = (Path(os.environ["NODE_PATH"]) / "axe-core/axe.min.js").read_text()
LISTS = [
    "/",
    "/workspaces",
    "/runs",
    "/stats",
    "/rollouts",
    "/rules",
    "/sinks",
    "/audit",
]
OTHERS = ["/rules/stale-plans", "/sinks/audit"]

FAULTS = """async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  const faults = violations.map((it) => `${it.id}: ${it.nodes[0].html.slice(0, 200)}`);
  const page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) faults.push("it scrolls sideways");
  if (all(".top a").some((it) => it.getBoundingClientRect().right > innerWidth))
    faults.push("a tab is out of sight");
  if (all(".row strong").some((it) => it.offsetWidth < 200)) faults.push("a name is crushed");
  if (all("#attempts .what, #dead .what").some((it) => it.scrollWidth > it.clientWidth))
    faults.push("an answer is cut");
  if (all(".graph svg").some((it) => it.clientHeight > 600)) faults.push("the graph is too tall");
  const boxes = all(".graph g").map((it) => it.transform.baseVal[0].matrix);
  const { width, height } = document.querySelector(".graph rect")?.getBBox() ?? {};
  for (const path of all(".graph path"))
    for (let at = 0; at < path.getTotalLength(); at += 4) {
      const { x, y } = path.getPointAtLength(at);
      if (boxes.some(({ e, f }) => x > e + 1 && x < e + width - 1 && y > f && y < f + height))
        return [...faults, "a line passes behind a box"];
    }
  return faults;
}"""

REACH = """() => {
  const wanted = [...document.querySelectorAll("a[href], button, summary, select, input")];
  return wanted.filter((it) => it.checkVisibility() && it.tabIndex < 0).map((it) => it.outerHTML);
}"""


def inspect(page: Page, name: str) -> list[str]:
    page.evaluate(AXE)
    faults = [f"{name}: no key reaches {it}" for it in page.evaluate(REACH)]
    for width in [375, 1280]:
        for scheme in ["light", "dark"]:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            faults += [
                f"{name} at {width} in {scheme}: {it}" for it in page.evaluate(FAULTS)
            ]
            if folder := os.environ.get("SCREENSHOTS"):
                file = re.sub(r"\W+", "-", f"{name} {width} {scheme}")
                page.screenshot(path=f"{folder}/{file}.png", full_page=True)
    return faults


def visit(page: Page, address: str, path: str, stage: str) -> list[str]:
    assert page.goto(address + path).ok, path
    expect(page.get_by_text(re.compile("(Asking|from) Terraform…"))).to_have_count(0)
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    page.keyboard.press("Enter")
    question = page.locator("summary.button").first
    if question.count():
        question.press("Enter")
        page.keyboard.press("Tab")
        expect(page.locator(".ask-first[open] form :focus")).to_have_count(1)
    return inspect(page, f"{stage} {path}")


def main() -> None:
    address, token = sys.argv[1:]
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{address}/login")
        faults = inspect(page, "login")
        page.goto(f"{address}/nowhere")
        faults += inspect(page, "nowhere")
        sign_in(page, address, token)
        for path in LISTS + OTHERS:
            faults += visit(page, address, path, "empty")
        for path in ask("fill").split() + LISTS + OTHERS:
            faults += visit(page, address, path, "full")
        assert not faults, "\n".join(faults)


if __name__ == "__main__":
    main()
