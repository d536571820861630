"""Threads for long NumPy work, which releases the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np

MAX_THREADS = 8  # past this, the threads mostly wait for the interpreter's lock
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# NumPy copies operands that broadcast through a buffer, unless their rows are longer than it is.
# At its default of 8,192 that makes a subtraction on a tile four times slower.
BUFFER = 256


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Inside(threading.local):
    quiet = False


_inside = _Inside()
_limiting = threading.Lock()


def _with_one_blas_thread[Result](work: Callable[[], Result]) -> Result:
    """The limit is the whole process's, so only one caller at a time may set it and lift it."""
    if not _limiting.acquire(blocking=False):
        return work()
    try:
        with _libraries().limit(limits=1):
            return work()
    finally:
        _limiting.release()


def silently[Given, Result](function: Callable[[Given], Result], given: Given) -> Result:
    """As `quietly`, for elementwise work that may last only microseconds: BLAS is left alone."""
    if _inside.quiet:
        return function(given)
    with np.errstate(all="ignore"):
        np.setbufsize(BUFFER)
        return function(given)


def quietly[**Given, Result](function: Callable[Given, Result]) -> Callable[Given, Result]:
    """Run numerical work with NumPy's warnings off, and with one BLAS thread.

    Infinities and NaNs are data to the integrators, which look for them where they matter. Our
    matrices are small: more BLAS threads would only spin, and on a busy machine slow us tenfold.
    """

    @wraps(function)
    def run(*args: Given.args, **options: Given.kwargs) -> Result:
        if _inside.quiet:
            return function(*args, **options)
        _inside.quiet = True
        try:
            with np.errstate(all="ignore"):
                np.setbufsize(BUFFER)  # errstate restores it
                return _with_one_blas_thread(lambda: function(*args, **options))
        finally:
            _inside.quiet = False

    return run


@quietly
def in_threads[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Map `work` over `jobs`, in order. An interrupt stops it after the jobs under way."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(CORES, MAX_THREADS))
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
