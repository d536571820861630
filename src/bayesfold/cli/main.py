"""The `bayesfold` command: how it starts, and how it ends."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from typing import Any

from bayesfold.cli.terminal import tell
from bayesfold.errors import BayesfoldError, InferenceError

FAILED_INFERENCE, BAD_INPUT = 1, 2
INTERRUPTED = 130  # what shells report for Ctrl-C
GARBAGE_THRESHOLD = 1_000_000  # imports make fewer objects than this, and all are kept
# SciPy asks NumPy for all of its parts as it starts. These take a fifth of a whole command's time.
UNUSED = ("numpy.f2py", "numpy.testing", "numpy.polynomial", "numpy.ctypeslib")


class _PutOff:
    """An import hook: each `UNUSED` module runs only once something is read from it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in UNUSED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def main() -> None:
    """Run the command line, and exit."""
    gc.set_threshold(GARBAGE_THRESHOLD)
    sys.meta_path.insert(0, _PutOff())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # any more would only spin
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # the interpreter would otherwise search every object once more as it exits
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        from bayesfold.cli.commands import app

        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(list(arguments), prog_name="bayesfold")
    except SystemExit as finished:
        return int(finished.code or 0)
    except BayesfoldError as error:
        tell(f"Error: {error}")
        return FAILED_INFERENCE if isinstance(error, InferenceError) else BAD_INPUT
    except MemoryError:
        tell("Error: out of memory. Use fewer rows, groups or slices.")
        return FAILED_INFERENCE
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")
