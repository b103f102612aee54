"""Plots the quality of runs against their cost and latency."""

from collections.abc import Sequence
from io import BytesIO

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from promptward.experiments.runs.records import Run


def plot_runs(runs: Sequence[Run], image_format: str) -> bytes:
    """Return an image in `image_format`, such as `png` or `svg`. A value that is unknown has no point."""
    runs = [run for run in runs if run.mean is not None]
    costs = [run.cost_per_example_usd and 1000 * run.cost_per_example_usd for run in runs]
    axes_values = (
        {"US dollars for 1,000 examples": costs}
        if all(costs)
        else {"Tokens per example": [run.tokens_per_example for run in runs]}
    )
    axes_values["Median latency (ms)"] = [run.latency_ms for run in runs]
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    all_axes = figure.subplots(1, 2, sharey=True)
    for axes, (title, values) in zip(all_axes, axes_values.items(), strict=True):
        for index, (run, value) in enumerate(zip(runs, values, strict=True)):
            x_value = float("nan") if value is None else value
            label = f"{run.run_id}: {run.model}".replace("$", r"\$")
            axes.plot(x_value, run.mean, "o", color=f"C{index}", label=label, clip_on=False)
            if run.interval:
                axes.vlines(x_value, *run.interval, color=f"C{index}", alpha=0.5)
        axes.set_xlabel(title)
        axes.set_xlim(0, 1.15 * max(filter(None, values), default=1))
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].set_ylabel("Score, with its 95% interval")
    all_axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(image := BytesIO(), format=image_format)
    return image.getvalue()
