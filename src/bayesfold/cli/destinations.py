"""The files that a command writes. None may destroy an input, or another belief unasked."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bayesfold.cli.options import Request
from bayesfold.errors import DataError
from bayesfold.io.saving.atomic import located, locked, replace_file
from bayesfold.io.saving.store import holds_belief

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@contextmanager
def reserved(asked: Request, *models: str) -> Iterator[bool]:
    """Check the outputs, and hold the saved file from before it is read until it is written.

    Yields whether the belief is saved back to its source. It never replaces one of the `models`.
    """
    save, plot, source = asked.save, asked.plot, asked.source
    inputs = [*models, *asked.paths, asked.worth]
    if plot is not None:
        if located(plot).suffix.lower() not in PICTURES:
            raise DataError(f"--plot {plot}: end the name with one of {', '.join(PICTURES)}.")
        _refuse_input("--plot", plot, [*inputs, source, save])
    if save is None:
        yield False
        return
    _refuse_input("--save", save, inputs)
    holds_belief(save)  # refuses any other file, before a lock is left beside it
    with locked(save):
        in_place = _same(save, source)
        if holds_belief(save) and not in_place and not asked.overwrite:
            raise DataError(
                f"{save} already holds a belief, whose rows would be lost. To add to it, run: "
                f"bayesfold update {save} DATA --save {save}. To replace it, add --overwrite."
            )
        yield in_place


def _same(one: str, other: str | None) -> bool:
    return located(one) == located(other) if other else False


def _refuse_input(option: str, path: str, others: Sequence[str | None]) -> None:
    if any(_same(path, other) for other in others):
        raise DataError(f"{option} {path} would destroy a file of this command. Name another.")


def draw(belief: Any, path: str | None, *names: str, **options: Any) -> None:
    if path is None:
        return
    target, picture = located(path), io.BytesIO()
    belief.plot(*names, **options).savefig(picture, format=target.suffix[1:].lower())
    replace_file(path, [picture.getvalue()], locked=False)
