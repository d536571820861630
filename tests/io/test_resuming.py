"""A saved belief is resumed with the same model, and no program's update is lost."""

import os
import sys

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf
from bayesfold.cli.main import run
from bayesfold.cli.options import Request

MEAN = "m ~ Normal(0, 10)", "y ~ Normal(m, 1)"
ROWS = {"x": [1.0, 250.0, 3.0], "y": [1.5, 1.9, 2.0]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.belief"


@pytest.mark.parametrize(
    "start",
    [bf.Belief(*MEAN), bf.Hypotheses(["a", "b"], {"a": "y ~ Poisson(1)", "b": "y ~ Poisson(2)"})],
)
def test_saving_over_another_programs_update_is_refused(path, start):
    start.save(path)
    one, other = bf.load(path), bf.load(path)
    for _ in range(2):
        (one := one.update([1])).save(path)
    for stale in (other, start):
        with pytest.raises(bf.DataError, match="has been changed since"):
            stale.update([2]).save(path)
    assert bf.load(path).rows == 2
    other.save(path, overwrite=True)
    assert bf.load(path).rows == 0


@pytest.mark.parametrize(
    ("prior", "likelihood", "before", "after"),
    [
        (MEAN[0], "y ~ Normal(m * f(x), 1)", np.abs, lambda x: np.minimum(x, 200)),
        (MEAN[0], "y ~ Normal(f(m, x), 1)", np.add, np.subtract),
        (MEAN[0], "y ~ Normal(m * f(2), 1)", np.sin, np.cos),
        ("m ~ f", MEAN[1], stats.norm(0, 1), stats.norm(0, 2)),
        ("s ~ Gamma(2, 2)", "y ~ f(c=s)", stats.gompertz, stats.weibull_min),
    ],
)
def test_a_changed_function_is_refused(path, prior, likelihood, before, after):
    bf.Belief(prior, likelihood, using={"f": before}).update(ROWS).save(path)
    assert bf.load(path, using={"f": before}).rows == 3
    with pytest.raises(bf.ModelError, match="now gives other values"):
        bf.load(path, using={"f": after})


def test_a_changed_likelihood_function_is_refused(path):
    bf.Belief(MEAN[0], log_likelihood=lambda m, y: -((y - m) ** 2)).update(ROWS).save(path)
    assert bf.load(path, log_likelihood=lambda m, y: (m - y) * (y - m)).rows == 3
    with pytest.raises(bf.ModelError, match="now gives other values"):
        bf.load(path, log_likelihood=lambda m, y: -abs(y - m))
    bf.Hypotheses([0.2, 0.5], lambda p, heads: p if heads else 1 - p).update([1, 0]).save(path)
    with pytest.raises(bf.ModelError, match="now gives other values"):
        bf.load(path, likelihood=lambda p, heads: p)


@pytest.mark.parametrize(
    ("prior", "mean", "values"),
    [
        (MEAN[0], "m * x", [1, 2, 2]),
        (MEAN[0], "m * (x == 'a')", ["a", "b", "b"]),
        ("m[x] ~ Normal(0, 1)", "m[x]", ["a", "b", "b"]),
    ],
)
def test_compared_beliefs_saw_the_same_values_in_every_column(path, prior, mean, values):
    narrow, wide = (bf.Belief(prior, f"y ~ Normal({mean}, {sd})") for sd in (1, 2))
    rows = {"x": values, "y": [1, 2, 3]}
    narrow.update(rows).save(path)
    backwards = {name: column[::-1] for name, column in rows.items()}
    models = {"a": bf.load(path), "b": wide.update(backwards), "c": bf.Belief(*MEAN).update(rows)}
    assert bf.Hypotheses(list(models), models).rows == 3
    models["b"] = wide.update(rows | {"x": values[::-1]})
    with pytest.raises(bf.ModelError, match="differ in x"):
        bf.Hypotheses(list(models), models)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no permission bits.")
def test_a_lock_that_is_left_shuts_no_one_out(path, monkeypatch):
    lock = path.with_name(f".{path.name}.lock")
    lock.write_text("another user's")
    lock.chmod(0o400)
    monkeypatch.setattr(os, "access", lambda *_: False)  # as for any user but root
    bf.Belief(*MEAN).save(path)
    assert not lock.exists() or (lock.stat().st_mode & 0o777, lock.read_text()) == (0o666, "")


def test_a_failed_plot_leaves_the_old_one(path):
    resource = pytest.importorskip("resource")
    bf.Belief(*MEAN).save(path)
    command = ["show", str(path), "--plot", str(plot := path.with_name("plot.png"))]
    assert run(command) == 0
    old, limits = plot.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, limits[1]))
    try:
        assert run(command) == 2
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert plot.read_bytes() == old
    assert not list(path.parent.glob(".plot*"))


def test_wildcards_are_expanded_on_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("day-2.csv", "day-1.csv", "a[1].csv", "a1.csv"):
        (tmp_path / name).touch()
    given = "day-*.csv", "a[1].csv", "none*", "-"
    monkeypatch.setattr(sys, "platform", "win32")
    assert Request(paths=given).paths == ("day-1.csv", "day-2.csv", *given[1:])
    monkeypatch.setattr(sys, "platform", "linux")
    assert Request(paths=given).paths == given
