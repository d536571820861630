"""The bytes of a saved belief: a version line, a line of JSON, arrays, and a checksum."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesfold.errors import DataError

MAGIC = b"bayesfold belief "
VERSION = 2
FIRST_LINE = re.compile(re.escape(MAGIC) + rb"([1-9]\d{0,8})\n")
CHECKSUM_BYTES = 32  # SHA-256
ALIGNMENT = 8  # so that arrays can be used where they lie, without a copy
NARROW_TYPES = ("u1", "u2", "i4")  # tried in turn, since counts and codes rarely need 8 bytes
ARRAY_TYPES = (*NARROW_TYPES, "i8", "u8", "f8")


class Malformed(Exception):
    """What is wrong inside a saved belief. `load` adds the file's name and a remedy."""


def packed(document: dict[str, Any]) -> Iterator[bytes]:
    """Yield the file in pieces. `document` is JSON's types and NumPy arrays."""
    checksum = hashlib.sha256()
    for piece in _pieces(document):
        checksum.update(piece)
        yield piece
    yield checksum.digest()


def _pieces(document: dict[str, Any]) -> Iterator[bytes]:
    arrays = []

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        arrays.append((array, kind := _narrowest(array)))
        return {"array": kind, "shape": array.shape}

    text = json.dumps(document, default=set_aside, allow_nan=False, separators=(",", ":"))
    head = b"%s%d\n%s" % (MAGIC, VERSION, text.encode())
    yield head + b" " * (-(len(head) + 1) % ALIGNMENT) + b"\n"
    for array, kind in arrays:
        yield (data := array.astype("<" + kind, copy=False).tobytes())
        yield bytes(-len(data) % ALIGNMENT)


def _narrowest(array: np.ndarray) -> str:
    """The smallest type that holds every value exactly."""
    with np.errstate(invalid="ignore"):
        fitting = (kind for kind in NARROW_TYPES if (array.astype(kind) == array).all())
        return next(fitting, array.dtype.kind + "8")


def unpacked(data: bytes, name: str) -> tuple[dict[str, Any], int]:
    """The document in a file that starts with `MAGIC`, and its format's version."""
    first = FIRST_LINE.match(data)
    if not first:
        raise Malformed("its first line has no version")
    if int(first[1]) > VERSION:
        raise DataError(
            f"{name} has format version {int(first[1])}, and this release of bayesfold reads up "
            f"to version {VERSION}. Upgrade bayesfold."
        )
    body = memoryview(data)[:-CHECKSUM_BYTES]
    if hashlib.sha256(body).digest() != data[-CHECKSUM_BYTES:]:
        raise Malformed("its checksum does not match, so it was cut short or altered")
    position = start = data.find(b"\n", first.end(), len(body)) + 1

    def with_array(entry: dict[str, Any]) -> Any:
        """Arrays lie in the order of their entries, so no byte can be claimed twice."""
        nonlocal position
        if "array" not in entry:
            return entry
        shape = field(entry, "shape", list)
        sized = len(shape) <= 3 and all(type(n) is int and 0 <= n <= len(body) for n in shape)
        require(sized and entry["array"] in ARRAY_TYPES, "an array has a wrong type or shape")
        array = np.frombuffer(body, "<" + entry["array"], math.prod(shape), position)
        position += array.nbytes + -array.nbytes % ALIGNMENT
        return array.reshape(shape)

    try:
        document = json.loads(data[first.end() : start].decode(), object_hook=with_array)
    except ValueError, OverflowError, RecursionError:
        raise Malformed("its description cannot be read, or does not fit its arrays") from None
    require(isinstance(document, dict) and position == len(body), "it has surplus content")
    return dict(document), int(first[1])


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Malformed(problem)


def field(entry: Any, key: str, *kinds: type | None) -> Any:
    """The value under `key`, which must have exactly one of these types, if any are given."""
    require(isinstance(entry, dict) and key in entry, f"{key} is missing")
    kind = None if entry[key] is None else type(entry[key])
    require(not kinds or kind in kinds, f"{key} has the wrong type")
    return entry[key]


def texts(entry: Any, key: str) -> tuple[str, ...]:
    values = field(entry, key, list)
    require(set(map(type, values)) <= {str}, f"{key} must hold text")
    return tuple(values)


def count(entry: Any, key: str) -> int:
    require(0 <= field(entry, key, int) < 2**63, f"{key} is out of range")
    return int(entry[key])


def floats(
    entry: Any, key: str, *shape: int, low: float = -np.finfo(float).max, high: float = math.inf
) -> np.ndarray:
    """An array of this shape, with every value from `low` to just below `high`."""
    array: np.ndarray = field(entry, key, np.ndarray)
    require(array.shape == shape, f"{key} has the wrong shape")
    array = array.astype(float, copy=False)
    require(((array >= low) & (array < high)).all(), f"{key} is out of range")
    return array


def hashes(entry: Any, key: str, size: int) -> np.ndarray:
    array: np.ndarray = field(entry, key, np.ndarray)
    require(array.shape == (size,) and array.dtype.kind in "ui", f"{key} are of a wrong kind")
    return array.astype(np.uint64, copy=False)
