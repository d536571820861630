"""The limit on BLAS threads lasts only as long as our own work."""

import threading
from concurrent.futures import ThreadPoolExecutor

from bayesfold.threads import _libraries, quietly


def blas_threads():
    return {library["num_threads"] for library in _libraries().info()}


def test_overlapping_callers_give_the_threads_back():
    entered, release = ([threading.Event(), threading.Event()] for _ in range(2))

    @quietly
    def work(turn):
        entered[turn].set()
        release[turn].wait(30)
        return blas_threads()

    with ThreadPoolExecutor(2) as pool:
        before, jobs = blas_threads(), []
        for turn in range(2):
            jobs.append(pool.submit(work, turn))
            entered[turn].wait(30)
        for turn in range(2):  # the first in is the first out
            release[turn].set()
            jobs[turn].result()
        assert jobs[0].result() <= {1}
        assert blas_threads() == before
