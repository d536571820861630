"""What a belief keeps does not grow faster than it must, and is shared and not copied."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import bayesfold as bf
from bayesfold.observations import backlog, row_sums
from bayesfold.observations.batches import Batch, Source
from bayesfold.observations.summary import Summary

BATCH = 70_000
NORMAL = bf.Belief("m ~ Normal(0, 10)", "y ~ Normal(m, 1)")
ROBUST = bf.Belief("m ~ Normal(0, 10)", "y ~ StudentT(4, m, 1)")


@dataclass(frozen=True)
class Simulated(Source):
    """Batches that are made as they are read. Without `groups`, every row has a new label."""

    count: int
    groups: int | None
    size: int = BATCH

    def batches(self, needs):
        rng = np.random.default_rng(0)
        for n in range(self.count):
            rows = np.arange(n * self.size, (n + 1) * self.size)
            labels = {name: pl.Series(rows % (self.groups or 2**62)) for name in needs.labels}
            yield Batch({"y": rng.normal(size=self.size)}, labels, self.size, str)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def merged_groups(monkeypatch):
    """How many groups each merge visits."""
    visited, merged = [], Summary.merged
    monkeypatch.setattr(
        Summary, "merged", lambda a, b: visited.append(a.size + b.size) or merged(a, b)
    )
    return visited


@pytest.mark.parametrize("prior", [NORMAL, NORMAL.by("g")], ids=["whole", "groups"])
def test_statistics_take_flat_memory(prior):
    few, many = (peak_bytes(lambda n=n: prior.update(Simulated(n, 500))) for n in (3, 30))
    assert many < 1.1 * few


@pytest.mark.parametrize(("prior", "columns"), [(ROBUST, 1), (ROBUST.by("g"), 2)])
def test_kept_rows_stay_within_twice_their_columns(prior, columns):
    assert peak_bytes(lambda: prior.update(Simulated(20, 3))) < 2 * 8 * columns * 20 * BATCH


def test_new_labels_in_every_batch_are_not_quadratic(merged_groups):
    groups = NORMAL.by("g").update(Simulated(256, None, size=10))
    assert groups.labels["g"].to_list() == list(range(2_560))
    assert sum(merged_groups) < 12 * 2_560  # one after another would visit 128 times as many


@pytest.mark.parametrize("prior", [ROBUST, ROBUST.by("g")], ids=["whole", "groups"])
def test_old_beliefs_share_their_rows(prior):
    old = prior.update(Simulated(2, 3))
    new = old.update({"y": 0.5, "g": 7})
    assert new.ledger.summary.blocks[:2] == old.ledger.summary.blocks  # blocks compare by identity
    assert (old.rows, new.rows) == (2 * BATCH, 2 * BATCH + 1)


def test_a_row_does_not_visit_every_group(merged_groups):
    count = 2 * backlog.MAX_WAITING
    table = {"g": [f"user {n}" for n in range(count)], "y": [1.0] * count}
    more = {"g": ["user 5", "zed", "user 5", "abe"], "y": [2.0, 3.0, 4.0, 5.0]}
    old = groups = NORMAL.by("g").update(table)
    merged_groups.clear()
    for g, y in zip(*more.values(), strict=True):
        groups = groups.update({"g": g, "y": y})
    assert max(merged_groups) < 10
    assert (old.rows, groups.rows) == (count, count + 4)
    for twin in ("User 77", "ZED"):
        with pytest.raises(bf.DataError, match="differ only in letter case"):
            groups.update({"g": twin, "y": 0})
    at_once = NORMAL.by("g").update({name: table[name] + more[name] for name in table}).summary()
    assert groups.labels["g"].equals(at_once["g"])
    np.testing.assert_allclose(groups.summary()["mean"], at_once["mean"], rtol=1e-12)


def test_grouped_rows_summed_a_part_at_a_time(monkeypatch):
    whole = ROBUST.by("g").update(Simulated(1, 3, size=900)).summary()
    monkeypatch.setattr(row_sums, "PREPARED_ROWS", 400)
    in_turn = ROBUST.by("g").update(Simulated(1, 3, size=900)).summary()
    np.testing.assert_allclose(in_turn["mean"], whole["mean"], atol=1e-9)


def test_no_rows_leave_the_labels_their_type():
    groups = NORMAL.by("g").update({"g": [1], "y": [0]}).update({"g": [], "y": []})
    assert groups.labels["g"].to_list() == [1]
