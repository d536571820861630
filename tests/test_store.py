"""Saved and resumed is the same as never stopped."""

import dataclasses
import datetime
import decimal
import enum
import os
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from saved_cases import CASES, FOLDER, ROWS, SAVED, bend

import bayesfold as bf
from bayesfold.io.saving.container import packed, unpacked
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.misspellings import Vocabulary
from bayesfold.observations.squares import Squares

COIN = "p ~ Beta(1, 1)", "y ~ Bernoulli(p)"


def assert_same(found, expected, rtol=0.0):
    """Compare every field, so that one which saving overlooks cannot go unnoticed."""
    assert type(found) is type(expected)
    if isinstance(expected, bf.Hypotheses):
        assert_same((found.prior, found.state), (expected.prior, expected.state), rtol)
    elif isinstance(expected, bf.Belief | bf.Groups):
        assert found.model.prior.lines == expected.model.prior.lines
        assert found.model.likelihood.lines == expected.model.likelihood.lines
        assert found.tol == expected.tol
        assert_same(found.ledger.summary, expected.ledger.summary, rtol)
    elif isinstance(expected, Squares):  # each line of a factor may have either sign
        for each in dataclasses.fields(expected):
            pair = (getattr(one, each.name) for one in (found, expected))
            assert_same(*(x.mT @ x if each.name == "factor" else x for x in pair), rtol)
    elif dataclasses.is_dataclass(expected):
        for each in dataclasses.fields(expected):
            assert_same(getattr(found, each.name), getattr(expected, each.name), rtol)
    elif isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, rtol)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_same(tuple(map(found.get, expected)), tuple(expected.values()), rtol)
    elif isinstance(expected, np.ndarray) and expected.dtype == float:
        np.testing.assert_allclose(found, expected, rtol, rtol, strict=True)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, pl.DataFrame):
        assert (found.schema, found.rows()) == (expected.schema, expected.rows())
    else:
        assert found == expected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.belief"


def edited(path, change):
    document = unpacked(path.read_bytes(), "")[0]
    change(document)
    path.write_bytes(b"".join(packed(document)))
    return path


@pytest.mark.parametrize("name", CASES)
def test_resumed_is_exactly_never_stopped(name, path):
    case = CASES[name]
    for belief in (case.fresh(), case.updated()):
        belief.save(path)
        loaded = bf.load(path, **case.supplied)
        assert_same(loaded, belief)
        assert_same(loaded.update(case.rows), belief.update(case.rows))


def as_in_version_1(belief):
    """Without what only version 2 records."""
    if isinstance(belief, bf.Hypotheses):
        return belief.of(belief.prior, dataclasses.replace(belief.state, examples=()))
    summary = dataclasses.replace(
        belief.ledger.summary, given={}, examples=None, vocabulary=Vocabulary()
    )
    return belief.of(Ledger(belief.ledger.intake, summary), belief.tol)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("name", CASES)
def test_files_of_every_version_still_open(name, version):
    """If this fails, users' files no longer open: convert the old statistics on loading."""
    case = CASES[name]
    if version == "v1" and not (SAVED / version / f"{name}.belief").exists():
        pytest.skip("This case is newer than version 1.")
    loaded = bf.load(SAVED / version / f"{name}.belief", **case.supplied)
    if name == "models":  # its reason for ruling one out is in the words of its day
        np.testing.assert_allclose(loaded.state.log_likelihood, case.updated().state.log_likelihood)
    else:
        expected = as_in_version_1(case.updated()) if version == "v1" else case.updated()
        assert_same(loaded, expected, rtol=1e-12)


def test_saved_after_two_rows_and_resumed_in_a_new_process(path):
    bf.Belief("rate ~ LogNormal(0, 1)", "y ~ Poisson(rate)").update([0, 3]).save(path)
    script = (
        "import sys, bayesfold as bf; b = bf.load(sys.argv[1]).update([1, 7]);"
        "print(b.accuracy.method, b['rate'].mean(), b['rate'].std(), b.log_evidence)"
    )
    method, *figures = subprocess.check_output([sys.executable, "-c", script, path]).split()
    assert method == b"quadrature"
    assert list(map(float, figures)) == pytest.approx([2.529361, 0.758732, -11.854357], abs=7e-5)


def test_statistics_are_found_by_name_not_position(path):
    belief = CASES["gamma"].updated()
    belief.save(path)
    assert_same(bf.load(edited(path, lambda d: d["summary"]["sums"].reverse())), belief)
    edited(path, lambda d: d["summary"]["sums"][0].update(of='sqrt("t")'))
    with pytest.raises(bf.DataError, match="does not hold the sums of"):
        bf.load(path)


def test_shared_expressions_do_not_blow_up_a_name(path):
    steps = "; ".join(f"x{n + 1} = sin(x{n}) + cos(x{n})" for n in range(30))
    belief = bf.Belief("m ~ Normal(0, 1)", f"{steps}; y ~ Normal(m * x30, 1)")
    belief.update({"x0": [1, 2], "y": [3, 4]}).save(path)
    assert path.stat().st_size < 4000


def test_sizes(path):
    rng = np.random.default_rng(0)
    size = 200_000
    rows = {"x": rng.normal(size=size), "flag": rng.integers(2, size=size), "id": np.arange(size)}
    CASES["normal"].fresh().update(rows).save(path)
    assert path.stat().st_size < 2000
    kept = CASES["logit"].fresh().update(rows).update(rows)
    kept.save(path)
    assert path.stat().st_size < 2 * 9.1 * size
    assert_same(bf.load(path), kept)
    CASES["bernoulli"].fresh().by("id").update(rows).save(path)
    assert path.stat().st_size < 20 * size


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series(["1.1", "1.10", "NA\0é"]),
        pl.Series([3, -1, 2**62]),
        pl.Series([3, 1, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([3, 1, 2**100], dtype=pl.Int128),
        pl.Series([0.1, 2, 3], dtype=pl.Float32),
        pl.Series([True, False, True]),
        pl.Series(["b", "a", "c"], dtype=pl.Categorical),
        pl.Series(["b", "a", "c"], dtype=pl.Enum(["c", "b", "a", "unused"])),
        pl.Series([decimal.Decimal(x) for x in ("1.10", "2.25", "-3")]),
        pl.Series([datetime.time(hour) for hour in (1, 2, 3)]),
        pl.Series([datetime.timedelta(day) for day in (1, 2, 3)]),
        pl.Series([datetime.datetime(2024, 1, d) for d in (1, 2, 3)]).dt.replace_time_zone("CET"),
    ],
    ids=lambda labels: str(labels.dtype)[:8],
)
def test_labels_keep_their_type(labels, path):
    groups = bf.Belief(*COIN).by("g").update(pl.DataFrame({"g": labels, "y": [1, 0, 1]}))
    groups.save(path)
    assert_same(bf.load(path), groups)


def test_what_is_not_stored_is_asked_for_by_name(path):
    for name, wanted in [
        ("using", r"using=\{'bend': \.\.\.\}\)"),
        ("scipy", "'Gompertz'"),
        ("function", "log_likelihood="),
        ("outcome-function", " likelihood="),
    ]:
        with pytest.raises(bf.ModelError, match=wanted):
            bf.load(FOLDER / f"{name}.belief")
    with pytest.raises(bf.ModelError, match=r"noise = 1\.5"):
        bf.load(FOLDER / "using.belief", using={"bend": bend, "noise": 2})
    with pytest.raises(bf.ModelError, match="not made with a log_likelihood"):
        bf.load(FOLDER / "normal.belief", log_likelihood=bend)
    with pytest.raises(bf.DataError, match="does not hold the values of t"):
        bf.load(FOLDER / "function.belief", log_likelihood=lambda m, t: m * t)


def test_what_cannot_be_saved_is_refused(path):
    side = enum.Enum("Side", "A B")
    with pytest.raises(bf.DataError, match="Side, which cannot be saved"):
        bf.Hypotheses(list(side), {each: {1: 1} for each in side}).save(path)
    models = {
        f.__name__: bf.Belief("", "x ~ Normal(f(t), 1)", using={"f": f}) for f in (np.sin, np.cos)
    }
    with pytest.raises(bf.DataError, match="name f for different objects"):
        bf.Hypotheses(list(models), models).update(ROWS).save(path)
    assert not path.exists()


def test_changed_bytes_and_cuts_are_noticed(path):
    whole = (FOLDER / "bernoulli.belief").read_bytes()
    for n in [*range(24), *range(24, len(whole), 7)]:
        for data in (whole[:n], whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :]):
            path.write_bytes(data)
            with pytest.raises(bf.DataError, match=r"is damaged|is not a saved belief|version 3"):
                bf.load(path)


def test_a_newer_version_is_named(path):
    path.write_bytes(b"bayesfold belief 3\nanything")
    with pytest.raises(bf.DataError, match=r"version 3.*Upgrade"):
        bf.load(path)


def test_only_a_belief_is_replaced(path):
    path.write_text("y\n1\n")
    for target in (path, path.parent):
        with pytest.raises(bf.DataError, match="not a saved belief"):
            bf.Belief(*COIN).save(target)
    with pytest.raises(bf.DataError, match="Cannot write"):
        bf.Belief(*COIN).save(path.parent / "mistyped" / "x")
    assert os.listdir(path.parent) == [path.name]
    assert path.read_text() == "y\n1\n"


def test_links_are_followed_and_permissions_kept(path):
    bf.Belief(*COIN).save(path)
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path.name)
    bf.load(link).update([1]).save(link)
    assert link.is_symlink()
    assert (bf.load(path).rows, path.stat().st_mode & 0o777) == (1, 0o640)


def test_a_full_disk_leaves_the_old_file(path):
    resource = pytest.importorskip("resource")
    bf.Belief(*COIN).save(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    large = CASES["cauchy"].fresh().update(np.arange(500_000) / 7)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(bf.DataError, match="Nothing was saved"):
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert not list(path.parent.glob(".*.new"))


STALLED_SAVE = """
import sys, time, bayesfold as bf, bayesfold.io.saving.store as store
def stalled(document):
    yield bytes(1_000_000)  # more than the write buffer holds
    time.sleep(60)
store.packed = stalled
bf.load(sys.argv[1]).update([1]).save(sys.argv[1])
"""


def test_a_kill_in_mid_write_leaves_the_old_file_and_frees_the_lock(path):
    bf.Belief(*COIN).save(path)
    old, draft = path.read_bytes(), path.with_name(f".{path.name}.new")
    with subprocess.Popen([sys.executable, "-c", STALLED_SAVE, path]) as writer:
        while writer.poll() is None and not (draft.exists() and draft.stat().st_size):
            time.sleep(0.01)
        writer.kill()
    assert draft.exists()
    assert path.read_bytes() == old
    bf.load(path).update([1, 1]).save(path)
    assert (bf.load(path).rows, draft.exists()) == (2, False)
