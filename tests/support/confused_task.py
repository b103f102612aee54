"""A routing task with known errors, so that a test can state every figure of an analysis."""

QUEUES = ("billing", "refunds", "shipping")
FIXED_TEXT = "Route the ticket. Refunds have their own queue."
SPLIT_SIZES = {"train": 6, "validation": 30, "holdout": 60}
MODELS = {"small": {"name": "openai/small", "price": {"input": 1, "output": 10}}}


def answer(request):
    """The seed text sends refunds to billing. The fixed text does not, but breaks one shipping ticket."""
    split, queue, index = request.last.split()[-3:]
    if request.body["model"] == "small":
        return "billing"
    if "own queue" in request.system:
        return "billing" if (split, index) == ("validation", "2") else queue
    return "billing" if queue == "refunds" else queue


def start_task(project, ticket_prefix="Ticket", **tables):
    """Activate `router`, and import examples whose ticket ends with their split, queue and index."""
    models = {name: model | {"base_url": project.server.url} for name, model in MODELS.items()}
    project.configure(task={"price": {"input": 10, "output": 100}}, models=models, **tables)
    project.server.answer = answer
    project.start(sizes=(0, 0, 0))
    rows = [
        {
            "ticket": f"{ticket_prefix} {split} {QUEUES[index % 3]} {index}",
            "queue": QUEUES[index % 3],
            "split": split,
            "customer": "acme" if (split, index) == ("validation", 1) else "",
            "channel": "email" if index < 3 else "chat",
        }
        for split, size in SPLIT_SIZES.items()
        for index in range(size)
    ]
    project.run("dataset", "import", "router", project.write_jsonl("../rows.jsonl", rows), "--tag", "channel")
    return project
