from support.memory_project import PROGRAM, REFUND_TICKET, SIMILAR_TICKET, UNRELATED_TICKET

ACCEPTED_TEXT = "The loss came from the concealed defect."


def add_entry(memory_project, project, *flags):
    return memory_project.project.run("casebook", "add", project, *flags)["entry_id"]


def test_conformance_work_product_is_retrieved_for_later_work_of_its_project_and_owner(memory_project):
    project = memory_project.project
    project.release(project.new(name="opposition", program=PROGRAM))
    memory_project.server.answer = lambda request: "The market fell."
    memory_project.correct(
        "Draft the complaint", ACCEPTED_TEXT, "Concede nothing about the market.", "--project", "acme"
    )

    def run_opposition(*flags, **options):
        project.run("run", "opposition", "--input", "ticket=Oppose the motion to dismiss", *flags, **options)
        return memory_project.server.requests[-1].last

    request_text = run_opposition("--project", "Acme")
    assert all(
        part in request_text
        for part in (f'Accepted: "{ACCEPTED_TEXT}"', 'Rejected: "The market fell."', "Concede nothing")
    )
    for other_request_text in (
        run_opposition(),
        run_opposition("--project", "zenith"),
        run_opposition("--project", "acme", person="bob"),
    ):
        assert "priors" not in other_request_text
    assert "Concede" not in memory_project.get_sent_messages("Draft the complaint", "--project", "zenith")


def test_conformance_casebook_creates_no_statistical_pattern_experience_or_example(memory_project):
    for person in ("ada", "bob"):
        memory_project.correct(REFUND_TICKET, "billing", "Acme pays late.", "--project", "acme", person=person)
    project = memory_project.project
    assert project.run("experience", "patterns")["patterns"] == []
    assert project.run("experience", "list")["experiences"] == []
    assert project.curate()["dropped"] == {"project_only": 2}


def test_rejected_entry_is_excluded_until_confirmed(memory_project):
    project = memory_project.project
    entry = add_entry(memory_project, "acme", "--guidance", ACCEPTED_TEXT)
    assert add_entry(memory_project, "acme", "--guidance", ACCEPTED_TEXT) == entry
    memory_project.call(REFUND_TICKET, "--project", "acme")
    project.run("casebook", "reject", entry)
    assert memory_project.list_prior_ids(REFUND_TICKET, "--project", "acme") == []
    [details] = project.run("casebook", "list", "acme")["entries"]
    assert (details["state"], details["measurement"]["retrieval_count"]) == ("rejected", 1)
    project.run("casebook", "confirm", entry)
    assert memory_project.list_prior_ids(REFUND_TICKET, "--project", "acme") == [entry]
    assert entry in project.expect_error("casebook", "reject", entry, person="bob", code="memory_not_found")


def test_matching_tag_ranks_its_entry_first(memory_project):
    for number in range(4):
        add_entry(memory_project, "acme", "--guidance", f"Position {number}.")
    tagged = add_entry(memory_project, "acme", "--guidance", "Position 9.", "--tag", "refund of the kettle")
    assert memory_project.list_prior_ids(SIMILAR_TICKET, "--project", "acme")[0] == tagged
    assert len(memory_project.list_prior_ids(UNRELATED_TICKET, "--project", "acme")) == 3


def test_secret_in_accepted_work_is_not_stored(memory_project):
    file = memory_project.project.write("work.txt", "Log in with AKIAIOSFODNN7EXAMPLE first.")
    add_entry(memory_project, "acme", "--accepted-file", file)
    assert "Log in with" in memory_project.get_sent_messages(REFUND_TICKET, "--project", "acme")
    assert not memory_project.project.find_files_containing("AKIAIOSFODNN7EXAMPLE")


def test_later_acceptance_preserves_guidance_and_is_hidden_from_other_users(memory_project):
    project = memory_project.project
    guidance = f"{'Be careful. ' * 60}Never concede."
    memory_project.correct(REFUND_TICKET, ACCEPTED_TEXT, guidance, "--project", "acme")
    call = memory_project.call(REFUND_TICKET, "--project", "acme")
    project.run("trace", "add", "router", "--call", call, "--decision", "accept")
    assert "Never concede." in memory_project.get_sent_messages(UNRELATED_TICKET, "--project", "acme")
    assert project.run("trace", "list", "router", person="bob")["traces"] == []
    assert call in project.expect_refusal(
        "teach", "router", "Hi.", "--call", call, person="bob", code="permission_denied"
    )
