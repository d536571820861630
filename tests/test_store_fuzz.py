"""Whatever a file holds, even under a right checksum, only a BayesfoldError comes out."""

import hashlib
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_cases import CASES, FOLDER

import bayesfold as bf
from bayesfold.io.saving.container import packed, unpacked
from bayesfold.io.saving.stored_values import NUMBER_TYPES, TEXT_TYPES

NAMES = ["regression", "uniform", "censored", "categorical", "discounted", "using", "hierarchy"]
NAMES += ["groups", "groups-of-rows", "outcomes", "outcome-function", "models"]
SEEDED = settings(max_examples=250, derandomize=True, deadline=None, database=None)
NUMBERS = st.sampled_from([0, 1, -1, 2.5, 1e-300, 1e18, 1e300, -1e300, np.inf, -np.inf, np.nan])
WORDS = st.sampled_from(
    ["", "belief", "models", "outcomes", "arm", "\ud800", "x ~ Flat()", *NUMBER_TYPES, *TEXT_TYPES]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 0.5, 2**62, 10**400, np.zeros(3), np.ones(0)]) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=1),
    max_leaves=3,
)


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def use(path, name):
    case = CASES[name]
    with suppress(bf.BayesfoldError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        belief = bf.load(path, **case.supplied)
        belief.save(path)
        repr(belief)
        return belief.update(case.rows).summary()
    return None


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "fuzzed.belief"


@pytest.mark.parametrize("name", NAMES)
def test_a_document_that_is_packed_again_unaltered_is_not_refused(path, name):
    document, _ = unpacked((FOLDER / f"{name}.belief").read_bytes(), name)
    path.write_bytes(b"".join(packed(document)))
    assert use(path, name) is not None


@SEEDED
@given(name=st.sampled_from(NAMES), data=st.data())
def test_altered_documents(path, name, data):
    document = unpacked((FOLDER / f"{name}.belief").read_bytes(), name)[0]
    found = list(places(document))
    node, key = found[data.draw(st.integers(0, len(found) - 1))]
    if isinstance(node[key], np.ndarray) and data.draw(st.integers(0, 3)):
        node[key] = node[key].astype(float)
        node[key].flat[-1] = data.draw(NUMBERS)
    elif data.draw(st.integers(0, 5)):
        node[key] = data.draw(VALUES)
    else:
        del node[key]
    path.write_bytes(b"".join(packed(document)))
    use(path, name)


@SEEDED
@given(name=st.sampled_from(NAMES), at=st.integers(0, 4000), new=st.binary(max_size=3))
def test_altered_bytes(path, name, at, new):
    body = (FOLDER / f"{name}.belief").read_bytes()[:-32]
    body = body[: at % len(body)] + new + body[at % len(body) + max(len(new), 1) :]
    path.write_bytes(body + hashlib.sha256(body).digest())
    use(path, name)


@pytest.mark.parametrize(
    "text",
    [
        b"[" * 100_000,
        b'{"a":{"array":"f8","shape":[1000000000000]}}',
        b'{"a":{"array":"f8","shape":[40,40,40]}}',
        b'{"a":{"array":"O","shape":[0]}}',
        b'{"a":' + b"9" * 100_000 + b"}",
    ],
    ids=["deep", "long", "wide", "objects", "digits"],
)
def test_claims_beyond_the_file_are_refused(path, text):
    body = b"bayesfold belief 1\n" + text + b"\n"
    path.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(bf.DataError, match="damaged"):
        bf.load(path)
