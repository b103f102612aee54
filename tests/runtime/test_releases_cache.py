"""Processes that share one local copy of a server's releases."""

import json

import pytest

from promptward.protocol.releases import compute_etag
from promptward.runtime.releases_cache import ReleasesCache


def read_releases(project):
    return (project.root / "governance/releases.json").read_bytes()


def build_change(project, prompt_id):
    content = read_releases(project)
    environments = {"production": {prompt_id: json.loads(content)["environments"]["production"][prompt_id]}}
    return json.dumps({"format": 1, "etag": compute_etag(content), "environments": environments}).encode()


def get_entry(cache):
    return cache.load_environments()["production"]["router"]


@pytest.fixture
def caches(bare_router, tmp_path):
    bare_router.release_unproven("Second.")
    return [ReleasesCache(tmp_path, "the server") for _ in range(2)]


def test_late_response_does_not_undo_a_rollback(bare_router, caches):
    slow, fast = caches
    requested_state = slow.find_state()
    response = read_releases(bare_router)
    fast.save(response, fast.find_state())
    bare_router.run("rollback", "router", "--reason", "a test")
    fast.save(build_change(bare_router, "router"), fast.find_state())
    slow.save(response, requested_state)
    assert [get_entry(cache)["version"] for cache in caches] == ["1.0.0", "1.0.0"]


def test_mutated_entry_is_not_written_to_the_cache(bare_router, caches):
    cache, other = caches
    cache.save(read_releases(bare_router), cache.find_state())
    bare_router.run("rollback", "router", "--reason", "a test")
    cache.save(build_change(bare_router, "router"), cache.find_state())
    get_entry(cache)["release"]["model"]["parameters"]["timeout"] = 5
    bare_router.release(bare_router.new(name="other"))
    cache.save(build_change(bare_router, "other"), cache.find_state())
    assert other.load_environments() == json.loads(read_releases(bare_router))["environments"]
