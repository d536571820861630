"""Curves, survival, calibration and forests, read back from their artists."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from scipy import stats

import bayesfold as bf
from bayesfold.cli.commands import app
from bayesfold.report.survival import turnbull

LINE = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * x, 1)")
LIFE = bf.Belief("r ~ Gamma(2, 2)", "t ~ Censored(Exponential(r), right=c)")
LIVES = {"t": [1, 2, 2, 3, 4], "c": [0, 0, 1, 0, 1]}
STUDIES = {"study": ["a", "b", "c"], "y": [-1.0, 0.2, 2.0], "se": [0.5, 1, 1]}
POOLED = bf.Belief("mu ~ Flat(); theta[study] ~ Normal(mu, 1)", "y ~ Normal(theta[study], se)")


def line(ax, label, n=0):
    return [each for each in ax.lines if each.get_label() == label][n].get_xydata().T


def test_a_curve_and_its_band_over_the_data():
    rows = {"x": [1, 2], "y": [2, 5]}
    [ax] = LINE.update(rows).plot(kind="curve", data=rows).axes
    b, (x, median) = stats.norm(2, 6**-0.5), line(ax, "median")
    assert median == pytest.approx(2 * x, abs=0.1 * b.std())
    edge = ax.collections[0].get_paths()[0].vertices
    assert np.unique(edge[edge[:, 0] == 1, 1]) == pytest.approx(b.interval(0.95), abs=0.1 * b.std())
    assert ax.collections[1].get_offsets().tolist() == [[1, 2], [2, 5]]


def test_a_curve_for_each_label_with_the_other_columns_at_their_medians():
    belief = bf.Belief("b ~ Normal(1, 1e-6)", 'y ~ Normal(b * (x + z + 10 * (arm == "B")), 1)')
    rows = {"x": range(9), "z": np.arange(9) ** 2, "arm": list("ABABABABA"), "y": [0] * 9}
    [ax] = belief.plot(kind="curve", data=rows, along="x").axes
    x, second = line(ax, "B")
    assert second == pytest.approx(x + 16 + 10, abs=1e-4)
    assert "z = 16" in ax.get_legend().get_title().get_text()
    [ax] = belief.plot("b * x * z", kind="curve", span=(0, 1), given={"z": [2, 3]}).axes
    assert line(ax, "z = 3")[1, -1] == pytest.approx(3, abs=1e-4)


def test_counts_of_successes_are_drawn_as_shares_along_dates():
    belief = bf.Belief(
        "b ~ Normal(0, 1)", 'k ~ Binomial(n, logistic(b * (day - date("2025-03-01"))))'
    )
    rows = {"day": [dt.date(2025, 3, 1), dt.date(2025, 3, 9)], "n": [10, 40], "k": [5, 30]}
    [ax] = belief.update(rows).plot(kind="curve", data=rows).axes
    assert line(ax, "median")[1, 0] == pytest.approx(0.5)
    assert ax.collections[1].get_offsets()[:, 1].tolist() == [0.5, 0.75]
    assert "Mar" in [each.get_text() for each in ax.get_xticklabels()]


def test_survival_against_kaplan_meier():
    [ax] = LIFE.update(LIVES).plot(kind="survival", data=LIVES).axes
    t, median = line(ax, "median")
    assert median == pytest.approx(np.exp(-t * stats.gamma(5, scale=1 / 14).median()), abs=0.01)
    times, heights = line(ax, "Kaplan-Meier")
    known = stats.ecdf(stats.CensoredData.right_censored(LIVES["t"], LIVES["c"])).sf
    assert heights[2::2] == pytest.approx(known.evaluate(times[2::2]))
    assert line(ax, "censored") == pytest.approx(np.array([[2, 4], [0.6, 0.3]]))


def test_survival_is_averaged_over_rows_and_drawn_for_each_group():
    rows = {"x": np.linspace(0, 2, 300) ** 2, "t": np.linspace(0.1, 2, 300)}
    belief = bf.Belief("r ~ Normal(1, 1e-6)", "t ~ Exponential(exp(r * x))")
    t, median = line(belief.plot(kind="survival", data=rows).axes[0], "median")
    assert median == pytest.approx(np.exp(-t[:, None] * np.exp(rows["x"])).mean(axis=1), abs=0.005)
    rows = LIVES | {"arm": list("AABBB")}
    t, median = line(LIFE.by("arm").update(rows).plot(kind="survival", data=rows).axes[0], "A")
    assert median == pytest.approx(np.exp(-t * stats.gamma(4, scale=1 / 5).median()), abs=0.01)


def test_turnbulls_estimate():
    """The likelihood p (1 - p)^2 of the first three rows peaks at 1/3. The last tells nothing."""
    low, high = np.array([0.0, 1, 2, -np.inf]), np.array([1.0, 3, np.inf, 5])
    starts, stops, masses = turnbull(low, high, np.ones(4))
    assert np.array([starts, stops, masses]) == pytest.approx(
        np.array([[0, 2], [1, 3], [1 / 3, 2 / 3]]), abs=1e-5
    )


def test_yes_or_no_with_a_predictor_is_checked_by_calibration():
    belief = bf.Belief("b ~ Normal(1, 1e-6)", "y ~ Bernoulli(logistic(b * x))")
    rows = {"x": [0, 0, 2, 2], "y": [1, 0, 1, 0]}
    [ax] = belief.plot(kind="predictive", data=rows, counts=[10, 30, 50, 10]).axes
    expected = [[0.5, stats.logistic.cdf(2)], [1 / 4, 5 / 6]]
    assert line(ax, "observed") == pytest.approx(np.array(expected), abs=1e-5)
    assert ax.collections[0].get_segments()[0][:, 1] == pytest.approx(
        stats.beta(10.5, 30.5).interval(0.95)
    )


def test_a_prior_predictive_needs_no_data():
    belief = bf.Belief("a ~ Normal(0, 1); b ~ Normal(0, 1)", "y ~ Normal(a + b * x, 1)")
    x, density = line(belief.plot(kind="predictive", given={"x": 2}).axes[0], "prior predictive")
    assert density == pytest.approx(stats.norm.pdf(x, 0, 6**0.5), abs=0.006)
    [ax] = belief.plot(kind="predictive", given={"x": [0, 1, 2]}).axes
    assert ax.dataLim.y1 == pytest.approx(stats.norm.ppf(0.975, 0, 6**0.5), rel=0.05)


def test_a_forest_with_its_pooled_effect_and_observed_ratios():
    [ax] = POOLED.update(STUDIES).plot("theta", data=STUDIES, ratio=True).axes
    weights = 1 / (1 + np.square(STUDIES["se"]))
    mu = stats.norm(np.average(STUDIES["y"], weights=weights), weights.sum() ** -0.5)
    assert np.log(ax.patches[0].get_xy()[:3, 0]) == pytest.approx(
        mu.ppf([0.025, 0.5, 0.975]), abs=1e-3
    )
    assert np.log(line(ax, "own rows alone")[0]) == pytest.approx(STUDIES["y"], abs=0.01)
    own = np.log(ax.collections[1].get_segments()[0][:, 0])
    assert own == pytest.approx(stats.norm(-1, 0.5).interval(0.95), abs=0.02)
    assert (ax.get_xscale(), ax.lines[-1].get_xdata()[0]) == ("log", 1)
    assert [each.get_text() for each in ax.get_yticklabels()][3:] == ["pooled: mu", "a new study"]


def test_one_far_tail_leaves_the_others_room():
    rows = {"g": list("abc"), "x": [1, 1, 1e-3], "y": [0, 1, 0]}
    vague = bf.Belief("b ~ Flat()", "y ~ Normal(b * x, 1)")
    assert vague.by("g").update(rows).plot().axes[0].get_xlim()[1] < 20


def test_an_exponent_keeps_clear_of_the_legend():
    figure = bf.Belief("m ~ Normal(0, 1e7)").plot()
    figure.draw_without_rendering()
    exponent, legend = figure.axes[0].yaxis.get_offset_text(), figure.axes[0].get_legend()
    assert exponent.get_text()
    assert not exponent.get_window_extent().overlaps(legend.get_window_extent())


@pytest.mark.parametrize(
    ("belief", "options", "reason"),
    [
        (LINE, {"kind": "curve"}, "span="),
        (LINE, {"kind": "curve", "span": (1, "far")}, "span must"),
        (LINE, {"kind": "curve", "along": "z"}, "along=: x"),
        (LIFE, {"kind": "curve"}, "no column"),
        (LINE, {"kind": "predictive"}, "needs its other columns"),
        (LINE, {"kind": "calibration", "data": {}}, "Bernoulli or Binomial"),
        (LIFE, {"kind": "survival", "data": LIVES, "given": {}}, "Give one"),
        (LINE, {"kind": "forest", "pooled": "b"}, "one indexed parameter"),
        (LINE, {"kind": "forest", "ratio": True, "reference": 0}, "positive"),
    ],
)
def test_unfit_requests_are_refused(belief, options, reason):
    with pytest.raises(bf.BayesfoldError, match=reason):
        belief.plot(**options)


def test_the_plot_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POOLED.save("pooled.belief")
    LINE.save("line.belief")
    pl.DataFrame(STUDIES).write_csv("studies.csv")

    def run(command):
        app(["plot", *command.split(), "--plot", "out.svg"], standalone_mode=False)
        return (tmp_path / "out.svg").read_text()

    forest = run("pooled.belief studies.csv --show theta --ratio")
    assert all(words in forest for words in ("own rows alone", "pooled: mu", "exp(theta)"))
    assert "z = 3" in run(
        "line.belief --kind curve --show b*x*z --span 0,1 --given z=2 --given z=3"
    )
    with pytest.raises(bf.ModelError, match="Give DATA, or --span LOW,HIGH"):
        run("line.belief --kind curve")


def test_a_point_mass_is_told_and_left_out_of_the_density():
    belief = bf.Belief("p ~ Beta(1, 3)", "y ~ Mixture([1 - p, p], [0, LogNormal(0, 0.3)])")
    [ax] = belief.plot(kind="predictive", data=[0, 0, 1, 1.2]).axes
    x, density = line(ax, "predicted")
    assert density == pytest.approx(stats.lognorm.pdf(x, 0.3) / 4, abs=1e-3)
    assert "exactly 0 with chance 0.75; in the data, 0.5" in ax.get_legend().get_title().get_text()


def test_inspections_are_held_against_turnbulls_estimate():
    belief = bf.Belief("r ~ Gamma(2, 2)", "low ~ Censored(Exponential(r), upper=high)")
    rows = {"low": [0, 1, 2], "high": [1, 2, None]}
    times, heights = line(
        belief.plot(kind="predictive", data=rows, weights=[0.5, 1, 2.5]).axes[0], "Turnbull"
    )
    assert np.interp([1, 2], times, heights) == pytest.approx([7 / 8, 5 / 8])


def test_ratings_are_shown_as_shares():
    belief = bf.Belief("b ~ Normal(1, 1e-6)", "stars ~ OrderedLogistic(b * x, [0, 1])")
    [ax] = belief.plot(kind="predictive", data={"x": [0, 2], "stars": [1, 3]}).axes
    below = stats.logistic.cdf([[0, 1], [-2, -1]]).mean(axis=0)
    assert line(ax, "predicted")[1] == pytest.approx(np.diff([0, *below, 1]), abs=1e-5)
    assert ax.containers[0].datavalues.tolist() == [0.5, 0, 0.5]
