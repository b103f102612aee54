from contextlib import ExitStack

import pytest

from support.browser import open_page


@pytest.fixture
def open_signed_in_page(start_server):
    """A function that signs in with the server's first link. Teardown asserts that the console has no errors."""
    console_errors = []
    with ExitStack() as stack:

        def sign_in(project, width=1280):
            page = stack.enter_context(open_page(start_server(project).link, width, 800))
            page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
            page.home = page.url
            return page

        yield sign_in
    assert [error for error in console_errors if "status of 40" not in error] == []
