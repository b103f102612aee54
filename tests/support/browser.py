"""A page in headless Chromium that can reach loopback and nothing else."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.system_programs import require_program

_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextmanager
def open_page(url, width=1600, height=900, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=_OFFLINE_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.route(
            lambda url: not url.startswith(("http://127.0.0.1:", "https://127.0.0.1:")), lambda route: route.abort()
        )
        page.goto(url)
        yield page
        browser.close()


def activate_by_keyboard(page, name):
    """Press Tab until the element with the text `name` has focus, then press Enter."""
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.innerText").strip() == name:
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    raise AssertionError(f"Tab never reaches {name}")


def assert_page_contains(page, text):
    expect(page.locator("main")).to_contain_text(text, timeout=60_000)


def assert_fits_viewport(page):
    page.wait_for_load_state()  # a click returns before the next page has its stylesheet
    list_overflowing = """[...document.querySelectorAll("body *")]
        .filter(element => element.getBoundingClientRect().right > innerWidth).map(element => element.outerHTML)"""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.evaluate(list_overflowing)
