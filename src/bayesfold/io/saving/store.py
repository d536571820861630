"""`save` and `load`: beliefs as files of plain data. docs/file-format.md gives the format."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bayesfold.beliefs.hypotheses.hypotheses import AnyBelief
from bayesfold.errors import DataError, ModelError
from bayesfold.io.reading.files import explained
from bayesfold.io.saving.atomic import located, locked, replace_file, writing
from bayesfold.io.saving.container import CHECKSUM_BYTES, MAGIC, Malformed, packed, unpacked
from bayesfold.io.saving.migrations import migrated
from bayesfold.io.saving.stored_beliefs import Supplied, restore_belief, store_belief
from bayesfold.io.saving.stored_sources import restore_sources, store_sources
from bayesfold.io.saving.stored_summary import Unmatched


def save(belief: AnyBelief, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a belief of any kind, atomically. Only a saved belief or an empty file is replaced."""
    sources, target = belief.sources, located(path)
    document = store_belief(belief) | store_sources(sources)
    holds_belief(path)
    with locked(path), writing(path):
        last = None if overwrite else sources.saved.get(str(target))
        if last and holds_belief(path) and _checksum(target) != last:
            raise DataError(
                f"{os.fspath(path)} has been changed since this belief was loaded from it or saved "
                "to it, and those rows would be lost. Nothing was saved. Load it again and repeat "
                "the update or, to replace it all the same, add overwrite=True."
            )
        replace_file(path, packed(document))
        sources.saved[str(target)] = _checksum(target)


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - CHECKSUM_BYTES, 0))
        return file.read()


def holds_belief(path: str | os.PathLike[str]) -> bool:
    """Tell whether saving here would replace a belief. Raise if it would destroy anything else."""
    target = located(path)
    with writing(path):
        if not target.exists():
            return False
        if target.is_file():
            with target.open("rb") as file:
                if (start := file.read(len(MAGIC))) in (MAGIC, b""):
                    return bool(start)
    raise DataError(
        f"{os.fspath(path)} exists and is not a saved belief, so it was left alone. "
        "Save under another name."
    )


def load(
    path: str | os.PathLike[str],
    *,
    using: Mapping[str, Any] | None = None,
    log_likelihood: Callable[..., Any] | None = None,
    likelihood: Callable[[Any, Any], float] | None = None,
    tol: float | None = None,
) -> Any:
    """Resume the `Belief`, `Groups` or `Hypotheses` that `save` wrote. No code in a file is run.

    Parameters
    ----------
    path
        The saved file.
    using
        The same functions and SciPy distributions as before: one that now gives other values is
        refused. Numbers and lists are stored.
    log_likelihood, likelihood
        The same function as before, for a `Belief` or `Hypotheses` that was made with one.
    tol
        Replaces the stored `tol`.

    Examples
    --------
    >>> import tempfile
    >>> import bayesfold as bf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").update([1, 0]).save(f"{folder}/p")
    ...     load(f"{folder}/p").update([1])["p"].closed_form
    'Beta(a=3, b=2)'
    """
    target, name = located(path), os.fspath(path)
    with explained(name), target.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise DataError(f"{name} is not a saved belief. Name a file that save wrote.")
        file.seek(0)
        data = file.read()
    supplied = Supplied(using or {}, log_likelihood, likelihood, tol)
    try:
        document = migrated(*unpacked(data, name))
        sources = restore_sources(document)
        sources.saved[str(target)] = data[-CHECKSUM_BYTES:]
        return restore_belief(document, supplied).with_sources(sources)
    except Malformed as problem:
        raise DataError(
            f"{name} is damaged: {problem}. Restore a copy, or build it again from the data."
        ) from None
    except Unmatched as statistic:
        raise DataError(
            f"{name} does not hold {statistic}, which its model needs here. Give load the same "
            "functions and distributions as before, or open it with the release that saved it."
        ) from None
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
