"""What the plots draw, read back from their artists and held against closed forms."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayesfold as bf
from bayesfold.report.plots import forest

COIN = bf.Belief("theta ~ Uniform(0, 1)", "heads ~ Bernoulli(theta)")
FLAT = bf.Belief("mu ~ Flat()", "y ~ Normal(mu, 1)")
BROKEN_MATHS = r"$\nonsense{$"  # Matplotlib raises if it reads this as mathematics


def line(ax, label):
    [found] = [each for each in ax.lines if each.get_label() == label]
    return found.get_xydata().T


def bars(ax, group=0):
    return ax.containers[group].datavalues


def test_prior_against_posterior():
    ax = Figure().subfigures(1, 2)[0].add_subplot()
    assert isinstance(COIN.update(0).plot(level=0.5, ax=ax), Figure)
    x, density = line(ax, "posterior")
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert density == pytest.approx(2 * (1 - x), abs=1e-9)
    assert line(ax, "prior")[1] == pytest.approx(1)
    assert (shaded.min(), shaded.max()) == pytest.approx(stats.beta(1, 2).interval(0.5))


def test_an_improper_prior_is_left_out_and_said_to_be():
    [ax] = FLAT.update(2).plot().axes
    x, density = line(ax, "posterior")
    assert density == pytest.approx(stats.norm.pdf(x, 2))
    assert "no proper prior" in ax.get_legend().get_title().get_text()


def test_heavy_tails_and_endless_peaks_leave_the_bulk_visible():
    priors = "a ~ Cauchy(0, 1); b ~ Beta(0.5, 0.5); c ~ LogNormal(0, 3)"
    cauchy, beta, skewed = bf.Belief(priors).plot().axes
    assert stats.cauchy.ppf(0.975) < cauchy.get_xlim()[1] < 30
    assert beta.get_ylim()[1] < 5
    x, density = line(skewed, "prior")
    assert density == pytest.approx(stats.norm.pdf(np.log10(x), 0, 3 / np.log(10)))


def test_discrete_parameters_and_dirichlets():
    [ax] = COIN.discretize(theta=4).update(0).plot().axes
    assert bars(ax, 0) == pytest.approx(1 / 4)
    assert bars(ax, 1) == pytest.approx(np.array([7, 5, 3, 1]) / 16)
    shares = bf.Belief('p ~ Dirichlet({"a": 1, "b": 1, "c": 2})', "y ~ Categorical(p)").update("a")
    x, density = line(shares.plot("p").axes[0], "posterior")
    assert density == pytest.approx(stats.beta.pdf(x, 2, 3), abs=1e-9)
    [ax] = shares.plot(kind="predictive", data=["b", "c", "c", "c"]).axes
    assert bars(ax) == pytest.approx([0, 0.25, 0.75])
    assert line(ax, "predicted")[1] == pytest.approx([0.4, 0.2, 0.4], abs=1e-3)


def test_the_refinement_figure():
    axes = COIN.update(0).plot(kind="slices").axes
    for n, prior, posterior in zip((4, 8, 20), axes[:3], axes[3:], strict=True):
        assert bars(prior) == pytest.approx(np.ones(n))
        assert bars(posterior) == pytest.approx(2 * (1 - (np.arange(n) + 0.5) / n))
        x, density = posterior.lines[0].get_xydata().T
        assert density == pytest.approx(2 * (1 - x), abs=1e-9)


@pytest.mark.parametrize("third", ["", "; c ~ Normal(0, 1)"])
def test_a_joint_contour_holds_its_probability(third):
    pair = bf.Belief("a ~ Normal(0, 1); b ~ Normal(a, 1)" + third)
    [ax] = pair.plot("a", "b", kind="joint", levels=[0.8]).axes
    a, b = ax.collections[0].get_paths()[0].vertices.T
    assert stats.chi2.cdf(a**2 + (b - a) ** 2, 2).mean() == pytest.approx(0.8, abs=0.01)


def test_steps_begin_once_the_belief_is_proper():
    rows = np.random.default_rng(0).normal(size=500)
    x, median = line(FLAT.plot(kind="steps", data=iter(rows)).axes[0], "median")
    assert (x[0], x[-1], np.isnan(median[0])) == (0, 500, True)
    assert median[1:] == pytest.approx([rows[: int(n)].mean() for n in x[1:]])
    x, _ = line(COIN.plot(kind="steps", data=[0, 1] * 30).axes[0], "median")
    assert x.tolist() == list(range(61))


def test_the_predictive_against_data():
    counts = bf.Belief("r ~ Gamma(2, 1)", "k ~ Poisson(r)")
    [ax] = counts.plot(kind="predictive", data=[1, 3], counts=[3, 1]).axes
    x, chances = line(ax, "predicted")
    assert chances == pytest.approx(stats.nbinom.pmf(x, 2, 0.5))
    assert bars(ax) == pytest.approx([0.75, 0.25])
    [ax] = FLAT.update(0).plot(kind="predictive", data=[*np.linspace(-1, 1, 99), 1e6]).axes
    x, density = line(ax, "predicted")
    assert density == pytest.approx(stats.norm.pdf(x, 0, np.sqrt(2)))
    assert "1 off the axis" in ax.get_legend_handles_labels()[1][0]


def test_the_predictive_along_a_column_and_with_censoring():
    slope = bf.Belief("b ~ Normal(2, 1)", "y ~ Censored(Normal(b * x, 1), right=c)")
    [ax] = slope.plot(kind="predictive", data={"x": [3, 1], "y": [5, 4], "c": [0, 1]}).axes
    assert line(ax, "median") == pytest.approx(np.array([[1, 3], [2, 6]]))
    assert line(ax, "at least (1)").ravel().tolist() == [1, 4]


def test_bars_for_hypotheses_keep_names_as_text():
    tables = {BROKEN_MATHS: {"H": 0.5, "T": 0.5}, "trick": {"H": 1}}
    figure = bf.Hypotheses(list(tables), tables).update("H").plot()
    assert bars(figure.axes[0], 1) == pytest.approx([1 / 3, 2 / 3])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_forest_of_groups():
    figure = COIN.by("arm").update({"arm": [BROKEN_MATHS, "b"], "heads": [0, 1]}).plot(level=0.5)
    [ax] = figure.axes
    assert line(ax, "median")[0] == pytest.approx([1 - 0.5**0.5, 0.5**0.5])
    assert ax.collections[0].get_segments()[1][:, 0] == pytest.approx([0.5, 0.75**0.5])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_long_forest_is_ranked_and_counts_its_failures():
    median = pl.Series([None, *range(99, 0, -1)], dtype=float)
    lines = {
        "g": range(100),
        "parameter": "p",
        "median": median,
        "low": median - 1,
        "high": median + 1,
    }
    [ax] = forest(pl.DataFrame(lines)).axes
    assert line(ax, "median")[0].tolist() == list(range(1, 100))
    assert ax.get_legend().get_title().get_text() == "1 without an answer"


def test_indexed_parameters_make_a_forest():
    pooled = bf.Belief("m ~ Normal(0, 1); t[g] ~ Normal(m, 1)", "y ~ Normal(t[g], 1)")
    shared, each = pooled.update({"g": ["a", "b"], "y": [2, -2]}).plot().axes
    assert [label.get_text() for label in each.get_yticklabels()] == ["a", "b"]
    assert line(each, "median")[0] == pytest.approx([1, -1], abs=1e-3)
    assert line(shared, "median")[0] == pytest.approx([0], abs=1e-3)


@pytest.mark.parametrize(
    ("names", "options", "reason"),
    [
        ((), {"kind": "slice"}, "Did you mean slices"),
        ((), {"data": [1]}, "kind="),
        ((), {"kind": "steps"}, "data"),
        ((), {"kind": "steps", "data": []}, "no rows"),
        ((), {"colour": "red"}, "options are level, span, ax"),
        ((), {"kind": "joint"}, "two or more"),
        (("thet",), {}, "theta"),
        (("theta", "1 - theta"), {"ax": Figure().add_subplot()}, "one panel"),
    ],
)
def test_unfit_requests_are_refused(names, options, reason):
    with pytest.raises(bf.BayesfoldError, match=reason):
        COIN.plot(*names, **options)


def test_plotting_leaves_matplotlib_as_it_was():
    script = """
import sys, matplotlib, bayesfold
before = matplotlib.rcParams.copy()
bayesfold.Belief("a ~ Normal(0, 1)").plot()._repr_png_()
assert dict.__eq__(before, matplotlib.rcParams) and "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_an_expression_across_groups():
    means = FLAT.by("arm").update({"arm": ["A", "B"], "y": [1, 3]})
    [ax] = means.plot("mu[B] - mu[A]").axes
    x, density = line(ax, "posterior")
    assert density == pytest.approx(stats.norm.pdf(x, 2, np.sqrt(2)), abs=1e-3)
    assert ax.get_xlabel() == "mu[B] - mu[A]"


@pytest.mark.parametrize("mean", ["b * x", "b * x * one"])
def test_rows_that_are_alike_share_one_prediction(mean, monkeypatch):
    shapes, predict = [], bf.Belief.predict

    def watched(*arguments):
        shapes.append((found := predict(*arguments)).shape)
        return found

    monkeypatch.setattr(bf.Belief, "predict", watched)
    rows = {"x": [3, 1, 2] * 100, "one": [1] * 300, "y": np.arange(300)}
    belief = bf.Belief("b ~ Normal(2, 1)", f"y ~ Normal({mean}, 1)")
    [ax] = belief.plot(kind="predictive", data=rows).axes
    assert shapes == [(3,)]
    assert np.unique(line(ax, "median")[1].round(4)).tolist() == [2, 4, 6]


def test_a_predictive_plot_of_one_of_two_observed_columns():
    belief = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * x, 1); z ~ Normal(b, 1)")
    data = {"x": [0, 1, 2], "y": [0.1, 1, 2.2], "z": [0, 1, 1]}
    [panel] = belief.plot("y", kind="predictive", data=data).axes
    assert panel.get_ylabel() == "y"


@pytest.mark.parametrize(
    "subject", [COIN, COIN.by("arm"), bf.Hypotheses(["a"], {"a": {1: 1}})], ids=type
)
def test_an_unknown_option_lists_the_known_ones(subject):
    with pytest.raises(bf.ModelError, match=r"colour.*options are.*ax"):
        subject.plot(colour="red")
