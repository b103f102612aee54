import pytest

from promptward import Workbench, runtime

EDITS = [{"ticket": f"case-{index:06}", "proposed": "a", "accepted": "b"} for index in range(100)]
ONLY_TRAIN = {"train": 100, "validation": 0, "holdout": 0}


def list_imports(project):
    return project.run("trace", "imports", "router")["imports"]


@pytest.mark.both_databases
@pytest.mark.parametrize("repeats_import", [False, True])
def test_reclassified_import_gets_the_splits_of_a_random_sample(bare_router, repeats_import):
    import_id = bare_router.trace(*EDITS)["import_id"]
    report = bare_router.curate()
    assert report["splits"] == ONLY_TRAIN
    assert f"trace reclassify {import_id} --random-sample" in report["shortfall"]
    if repeats_import:
        result = bare_router.trace(*EDITS, flags=["--random-sample"])
        assert (result["added"], result["duplicates"], result["reclassified"]) == (0, 100, 100)
    else:
        assert bare_router.run("trace", "reclassify", import_id, "--random-sample")["changed"] == 100
    report = bare_router.curate()
    assert (report["traces"], report["shortfall"]) == (100, None)
    assert min(report["splits"].values()) > 20
    assert bare_router.trace(*EDITS)["added"] == 0
    assert [(entry["import_id"], entry["random_sample"]) for entry in list_imports(bare_router)] == [(import_id, True)]

    bare_router.run("trace", "undo", import_id)
    assert bare_router.curate()["removed"] == 100
    bare_router.trace(*EDITS, flags=["--random-sample"])
    assert bare_router.curate()["version"] == report["version"]


def test_import_that_is_no_longer_a_sample_leaves_the_holdout(bare_router):
    import_id = bare_router.trace(*EDITS, flags=["--random-sample"])["import_id"]
    bare_router.curate()
    bare_router.run("trace", "reclassify", import_id, "--no-random-sample")
    assert bare_router.curate()["splits"] == ONLY_TRAIN


@pytest.mark.parametrize("undoes_import", [False, True])
def test_examples_that_a_proposal_could_have_learned_from_never_reach_the_holdout(bare_router, undoes_import):
    import_id = bare_router.trace(*EDITS[:60])["import_id"]
    bare_router.curate()
    bare_router.propose("Say b.")
    if undoes_import:
        bare_router.run("trace", "undo", import_id)
        bare_router.curate()
    bare_router.trace(*EDITS, flags=["--random-sample"])
    report = bare_router.curate()
    train_tickets = {example["ticket"] for example in bare_router.examples() if example["split"] == "train"}
    assert train_tickets >= {edit["ticket"] for edit in EDITS[:60]}
    assert report["kept_in_train"] > 20
    assert report["splits"]["holdout"] > 5


def test_reviewed_calls_move_unused_corrections_to_their_splits(bare_router):
    bare_router.trace(*EDITS)
    bare_router.curate()
    prompts = runtime.connect(bare_router.root)
    for edit in EDITS:
        prompts.record(prompts.get("router"), inputs={"ticket": edit["ticket"]}, output={"queue": "a"})
    assert bare_router.curate()["next"] == "promptward dataset sample router"
    calls = bare_router.run("dataset", "sample", "router")["calls"]
    bare_router.trace(*({"call_id": call["call_id"], "accepted": "b"} for call in calls))
    assert min(bare_router.curate()["splits"].values()) > 20


def test_undo_keeps_traces_of_another_import(bare_router):
    first_id = bare_router.trace(*EDITS[:60])["import_id"]
    bare_router.trace(*EDITS[40:])
    with Workbench(bare_router.root) as workbench:
        assert workbench.traces.undo_import(first_id).changed == 40
        assert [entry.traces for entry in workbench.traces.list_imports("router")] == [60]
        assert workbench.traces.settle_all("router", "latest").settled == 0
    assert bare_router.curate()["added"] == 60
    bare_router.expect_error("trace", "undo", first_id, code="trace_import_not_found")


def test_reclassification_changes_privacy_but_never_lifts_a_restriction(bare_router):
    import_id = bare_router.trace(*EDITS[:2], EDITS[2] | {"privacy": "restricted"})["import_id"]
    with Workbench(bare_router.root) as workbench:
        assert workbench.traces.reclassify(import_id, privacy="public").changed == 2
    assert bare_router.curate()["dropped"] == {"restricted": 1}
    bare_router.run("trace", "reclassify", import_id, "--privacy", "restricted")
    assert bare_router.curate()["removed"] == 2
    bare_router.expect_error("trace", "reclassify", import_id, "--privacy", "public", code="invalid_argument")


def test_sample_with_an_uncorrected_rejection_is_refused_whole(bare_router):
    import_id = bare_router.trace(*EDITS, {"ticket": "x", "proposed": "a", "decision": "reject"})["import_id"]
    bare_router.expect_error("trace", "reclassify", import_id, "--random-sample", code="invalid_trace")
    assert bare_router.curate()["splits"] == ONLY_TRAIN
