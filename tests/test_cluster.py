"""Dask frames and --scheduler on two worker processes. The oracle is the same update at home."""

import json
import os
import pickle
import signal
import socket
import time
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import bayesfold as bf
from bayesfold.cli.main import run
from bayesfold.io import cluster_files
from bayesfold.observations import held

ROWS = 6_000
NORMAL = "m ~ Normal(0, 10); s ~ HalfNormal(5)", "y ~ Normal(m + 0.1 * x, s)"
ROBUST = "m ~ Normal(0, 10)", "y ~ StudentT(4, m, 1)"
POOLED = "t ~ HalfNormal(2); m[arm] ~ Normal(0, t)", "y ~ Normal(m[arm], 1)"


def simulated(seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.integers(3, size=ROWS)
    arm[: ROWS // 2] = 2  # so that partitions number their groups differently
    y = arm + rng.standard_t(4, ROWS)
    return pd.DataFrame({"y": y, "x": rng.normal(size=ROWS), "arm": arm, "n": arm + 1})


TABLE = simulated()
FRAME = dd.from_pandas(TABLE, npartitions=4)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Even with no dashboard the scheduler serves a health page: keep it on loopback, on any port.
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        **options,
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


def assert_same(spread, local):
    assert (spread.rows, spread.skipped) == (local.rows, local.skipped)
    assert spread.accuracy.method == local.accuracy.method == "quadrature"
    ours, theirs = spread.summary(), local.summary()
    assert ours.schema == theirs.schema
    assert ours[:, 0].equals(theirs[:, 0])
    error = spread.accuracy.error + local.accuracy.error
    for figure in ("mean", "sd", "median"):
        assert ((ours[figure] - theirs[figure]).abs() <= error * theirs["sd"]).all()
    if isinstance(local, bf.Belief) and not local.ledger.discounted:
        assert spread.log_evidence == pytest.approx(local.log_evidence, abs=error)


def rows_at_home(belief):
    return sum(block.size for block in held.apart(belief.ledger.summary.blocks)[0])


@pytest.mark.parametrize("model", [NORMAL, ROBUST, POOLED], ids=["sums", "kept", "hierarchy"])
def test_a_cluster_gives_the_local_answer(client, model):
    prior = bf.Belief(*model)
    spread = prior.update(FRAME, counts="n")
    assert_same(spread, prior.update(TABLE, counts="n"))
    assert rows_at_home(spread) == 0


def test_groups_on_a_cluster(client):
    arms = bf.Belief(*ROBUST).by("arm")
    spread = arms.update(FRAME)
    assert_same(spread, arms.update(TABLE))
    assert rows_at_home(spread) == 0


def test_held_rows_take_every_revision_without_a_client(tmp_path):
    def revised(data):
        arms = bf.Belief(*ROBUST).by("arm").update({"arm": [7, 1], "y": [0.5, 2]})
        return arms.update(data).discount(0.5).update(data).with_prior("m ~ Normal(1, 3)")

    spread, local = revised(FRAME), revised(TABLE)
    assert_same(spread, local)
    for label in (0, 2, 7):
        assert_same(spread.group(label), local.group(label))
    spread.save(tmp_path / "arms")
    assert_same(bf.load(tmp_path / "arms"), local)
    assert_same(pickle.loads(pickle.dumps(spread)), local)


@pytest.mark.slow
def test_a_hierarchy_that_keeps_its_rows():
    prior = bf.Belief("t ~ Choice([1, 2]); m[arm] ~ Normal(0, t)", "y ~ StudentT(4, m[arm], 1)")
    spread, local = (prior.update(data) for data in (FRAME, TABLE))
    assert spread.log_evidence == pytest.approx(local.log_evidence, abs=1e-4)
    assert spread.inference.posterior.method == local.inference.posterior.method
    assert rows_at_home(spread) == 0


def test_a_series_empty_partitions_and_many_of_them():
    prior, frame = bf.Belief(*ROBUST), dd.from_pandas(TABLE, npartitions=20)
    assert_same(prior.update(FRAME["y"]), prior.update(TABLE))
    arms = prior.by("arm")
    assert_same(arms.update(frame[frame.arm < 2]), arms.update(TABLE[TABLE.arm < 2]))
    assert prior.update(frame[frame.arm > 5]).rows == 0


def test_a_new_prior_is_checked_against_held_rows():
    belief = bf.Belief("a ~ Uniform(5, 9)", "y ~ StudentT(4, 0, a + x)").update(FRAME)
    with pytest.raises(bf.BayesfoldError, match="an earlier row"):
        belief.with_prior("a ~ Uniform(0, 9)")


def test_the_first_bad_row_is_named(client):
    table = TABLE.copy()
    table.loc[[3_004, 5_000], "y"] = np.nan
    frame, prior = dd.from_pandas(table, npartitions=4), bf.Belief(*NORMAL)
    with pytest.raises(bf.DataError, match=r"^partition 2, row 5: y is missing"):
        prior.update(frame)
    assert_same(prior.update(frame, missing="skip"), prior.update(table, missing="skip"))


def test_refusals(tmp_path, monkeypatch):
    prior = bf.Belief(*ROBUST)
    with pytest.raises(bf.DataError, match=r"^The data have no column y"):
        prior.update(FRAME[["x"]])
    with pytest.raises(bf.DataError, match="name of one of its columns"):
        prior.update(FRAME, counts=TABLE["n"])
    with pytest.raises(bf.DataError, match="takes a Dask frame"):
        bf.Hypotheses(["a", "b"], {"a": prior, "b": "y ~ Normal(0, 1)"}).update(FRAME)
    twins = dd.from_pandas(pd.DataFrame({"y": [1, 2], "arm": ["a", "A"]}), npartitions=2)
    with pytest.raises(bf.DataError, match="differ only in letter case"):
        prior.by("arm").update(twins)
    monkeypatch.setattr(held, "GATHER_BYTES", 8 * ROWS - 1)
    with pytest.raises(bf.DataError, match="6,000 rows on the cluster"):
        prior.update(FRAME).save(tmp_path / "belief")
    assert not (tmp_path / "belief").exists()


def test_a_closed_client_is_explained(cluster):
    with Client(cluster):
        belief = bf.Belief(*ROBUST).update(FRAME)
    with pytest.raises(bf.DataError, match="has been closed"):
        belief["m"].mean()


def test_the_command_line_reads_by_the_same_rules(cluster, tmp_path, monkeypatch, capsys):
    def command(*arguments):
        status = run(["update", *arguments, "--json"])
        printed = capsys.readouterr()
        return json.loads(printed.out) if status == 0 else printed.err

    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.toml").write_text('prior = "{}"\nlikelihood = "{}"'.format(*ROBUST))
    TABLE[:4_000].to_csv("a.csv", sep=";", decimal=",", index=False)
    TABLE[4_000:].to_parquet("b.parquet")
    (tmp_path / "none.csv").write_text("y,x\n")
    (tmp_path / "bad.csv").write_text("y,x\n1,2\n1,5,2\n")
    files, there = ("a.csv", "none.csv", "b.parquet"), ("--scheduler", cluster.scheduler_address)
    assert command("t.toml", *files, *there, "--save", "spread")["rows"] == ROWS
    command("t.toml", *files, "--save", "local")
    spread, local = bf.load("spread"), bf.load("local")
    assert_same(spread, local)
    assert (tmp_path / "spread").read_bytes().count(b'"sha256"') == 2
    TABLE[3_000:][::-1].to_csv("later.csv", index=False)
    assert "already been taken in" in command("spread", "later.csv", *there)
    pd.concat([TABLE, simulated(seed=1)[:5]]).sample(frac=1, random_state=0).to_parquet("all")
    assert command("spread", "all", "--new-rows", *there)["rows"] == ROWS + 5
    assert "already been taken in" in command("spread", "a.csv", *there)
    assert "bad.csv, line 3 has 3 cells" in command("t.toml", "bad.csv", *there)


def test_a_scheduler_that_does_not_answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster_files, "CONNECT_SECONDS", 0.2)
    (tmp_path / "a.csv").write_text("y\n1\n")
    bf.Belief(*ROBUST).save("belief")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert run(["update", "belief", "a.csv", "--scheduler", address]) == 2
    assert f"--scheduler {address}: " in capsys.readouterr().err


@pytest.mark.slow
def test_lost_workers(client, tmp_path):
    """One dies in the middle of an update. Then one dies while it holds rows."""

    def fatal_once(part, flag):
        if len(part) and part.index[0] == ROWS // 2 and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    prior, flag = bf.Belief(*ROBUST), tmp_path / "died"
    spread = prior.update(FRAME.map_partitions(partial(fatal_once, flag=flag), meta=TABLE[:0]))
    assert flag.exists()
    path = tmp_path / "rows.parquet"
    TABLE.to_parquet(path)
    parts = [dask.delayed(pd.read_parquet)(path, columns=["y"]) for _ in range(4)]
    changing = prior.update(dd.from_delayed(parts, meta=TABLE[["y"]][:0]))
    simulated(seed=1).to_parquet(path)

    [rows] = changing.ledger.summary.blocks
    key = rows.holder.shares[0].key
    victim = client.who_has()[key][0]
    os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)
    while victim in client.nthreads():
        time.sleep(0.01)
    assert_same(spread, prior.update(TABLE))
    with pytest.raises(bf.DataError, match="were different when they were read again"):
        changing["m"].mean()
