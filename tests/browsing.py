"""Headless Chromium, and a reader's hands on the review app."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=15_000)


@contextlib.contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


def settled(page):
    page.wait_for_selector("body[data-loading=false][data-saving=false]")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return settled(page)


def answer(page, text):
    """Types into the question that is open."""
    page.fill("#ask[open] input", text)
    page.keyboard.press("Enter")
    return page


def expect_bscan(page, index):
    expect(page.locator("#bscan")).to_have_attribute("data-bscan", str(index))


def on_screen(page, column, row):
    """Where the app paints a pixel of the B-scan."""
    script = """async ([column, row]) => {
        const { x, y } = (await import(new URL("viewport.js", document.scripts[0].src))).toScreen();
        const box = document.getElementById("bscan").getBoundingClientRect();
        return [box.left + x(column), box.top + y(row)];
    }"""
    return page.evaluate(script, [float(column), float(row)])


def color_at(page, point, canvas="bscan"):
    script = """([[x, y], id]) => {
        const canvas = document.getElementById(id), box = canvas.getBoundingClientRect();
        return [...canvas.getContext("2d").getImageData(x - box.left, y - box.top, 1, 1).data.slice(0, 3)];
    }"""
    return page.evaluate(script, [point, canvas])


def drag(page, *points, before_release=lambda: None):
    page.mouse.move(*on_screen(page, *points[0]))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*on_screen(page, *point), steps=3)
    before_release()
    page.mouse.up()
    return settled(page)
