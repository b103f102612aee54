"""Follows the site's links without a browser."""

import html
import re
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
import requests

from support.confused_task import FIXED_TEXT, start_task


def get_page_kind(url):
    """Return what two URLs share if they differ only in ids and filter values."""
    parts = urlsplit(url)
    return re.sub(r"[0-9a-f]{64}", "", parts.path), *sorted(parse_qs(parts.query))


@pytest.mark.both_databases
def test_every_linked_page_opens_names_its_environment_and_hides_the_holdout(project, start_server):
    start_task(project)
    project.run("score", "router", "--model", "task", "--model", "small")
    project.run("evaluate", project.propose(FIXED_TEXT))
    session = requests.Session()
    home_url = session.get(start_server(project).link).url
    pending = [home_url, f"{home_url}runs/compare?run=run-1&run=run-2"]
    visited = set()
    while pending:
        if get_page_kind(url := pending.pop()) in visited:
            continue
        visited.add(get_page_kind(url))
        response = session.get(url)
        environment = parse_qs(urlsplit(url).query).get("env", ["production"])[0]
        assert response.status_code == 200, (url, response.text)
        assert f"Environment: </span>{environment}<" in response.text, url
        assert "Ticket holdout" not in response.text, url
        pending += [urljoin(url, html.unescape(link)) for link in re.findall(r'<a [^>]*href="(/[^"#]*)', response.text)]
    assert len(visited) > 20
