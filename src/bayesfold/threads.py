"""Threads for long NumPy work, which releases the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_THREADS = 8  # past this, the threads mostly wait for the interpreter's lock
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Our matrices are small: BLAS threads would only spin, and fight ours for the cores."""
    limit: AbstractContextManager[Any] = _libraries().limit(limits=1, user_api="blas")
    return limit


def in_threads(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Map `work` over `jobs`, in order. An interrupt stops it after the jobs under way."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(CORES, MAX_THREADS))
    try:
        with one_blas_thread():
            return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
