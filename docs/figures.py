"""Draw the manual's figures into docs/figures. Run as `python docs/figures.py`."""

import contextlib
import doctest
import re
import tomllib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import bayesfold as bf


def made_in(name: str) -> dict[str, Figure]:
    """The figures that a page makes, by the names that it gives them."""
    page, names = Path(__file__).with_name(name), dict[str, object]()
    text = re.sub("```.*", "", page.read_text("utf-8"))
    with contextlib.chdir(page.parents[1]):
        for example in doctest.DocTestParser().get_examples(text):
            exec(example.source, names)
    return {name: value for name, value in names.items() if isinstance(value, Figure)}


def figures() -> dict[str, Figure]:
    patient = bf.Hypotheses(
        {"ill": 0.01, "well": 0.99},
        {"ill": {"positive": 0.9, "negative": 0.1}, "well": {"positive": 0.05, "negative": 0.95}},
    )
    coin = bf.Belief("theta ~ Uniform(0, 1)", "heads ~ Bernoulli(theta)")
    days = np.random.default_rng(1).normal(280, 10, size=40).round()  # simulated
    before = bf.Belief("mu ~ Normal(275, 10); sigma ~ HalfNormal(15)", "days ~ Normal(mu, sigma)")
    after = before.update(days)
    arms = {"arm": ["A", "A", "B", "B", "C", "C"], "heads": [1, 0] * 3}  # made up
    examples = Path(__file__).parents[1] / "examples"
    shuttle = bf.Belief(**tomllib.loads((examples / "challenger.toml").read_text("utf-8")))
    flights = bf.read(examples / "challenger.csv")
    line = bf.Belief(**tomllib.loads((examples / "defects-jumps.toml").read_text("utf-8")))
    return made_in("analyses.md") | {
        "defects": line.update(bf.read(examples / "defects.csv")).plot(),
        "information": made_in("planning.md")["first"],
        "residuals": shuttle.update(flights).loo(flights).plot(),
        "challenger": shuttle.update(flights).plot(),
        "disease": patient.update("positive").plot(),
        "slices": coin.update([0]).plot(kind="slices"),
        "marginal": after.plot(),
        "joint": after.plot(kind="joint"),
        "steps": before.plot(kind="steps", data=days),
        "predictive": after.plot(kind="predictive", data=days),
        "calibration": shuttle.update(flights).plot(kind="calibration", data=flights),
        "forest": coin.by("arm").update(arms, counts=[12, 28, 45, 55, 7, 3]).plot(),
    }


if __name__ == "__main__":
    for name, figure in figures().items():
        figure.savefig(Path(__file__).with_name("figures") / f"{name}.png", dpi=100)
