"""From independent quantities' means and quantiles to a comparison of those that have a chance."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis
from bayesfold.questions.best.independent import MEDIANS, Maximum, Runners
from bayesfold.questions.best.points import endless
from bayesfold.threads import quietly

NEGLIGIBLE = 1e-12  # a group with less chance than this is left out of the integral
KEPT_GROUPS = 16_384  # the marginals of more contenders are computed again for each pass


def levels_for(lowest: bool) -> Floats:
    """The quantiles that `compare` needs."""
    levels = np.array([NEGLIGIBLE, 0.25, 0.5, 1 - NEGLIGIBLE])
    return 1 - levels if lowest else levels


@quietly
def compare(
    field: Callable[[Ints], Iterable[Runners]], axis: Axis, lowest: bool, figures: Floats
) -> tuple[Floats, Floats]:
    """Each one's chance of being best, and its expected loss.

    `figures` has the means, then a line for each level. `field` gives the runners at some places.
    """
    sign = -1 if lowest else 1
    mean, low, quartile, median, high = sign * figures
    if len(mean) == 1:
        return np.ones(1), np.zeros(1)
    leader = int(np.argmax(mean))
    floor = max(low.max(), np.sort(median)[-MEDIANS] if len(median) >= MEDIANS else -np.inf)
    contenders = np.union1d(np.flatnonzero(~(high < floor)), [leader])
    entered = partial(field, contenders)
    kept = cache(lambda: list(entered())) if len(contenders) <= KEPT_GROUPS else entered
    middle, width = median.max(), (median - quartile)[contenders].max()
    marks = sign * np.array([middle, middle - width, low[leader], floor, high.max()])
    chances, loss = Maximum(kept, axis, sign, leader).run(len(mean), marks)
    return chances, losses(mean, leader, loss)


def losses(means: Floats, leader: int, its_loss: float, counts: Floats | int = 1) -> Floats:
    """Each one's expected loss, where higher is better and the `leader` has the highest mean."""
    found = its_loss + np.where(np.arange(len(means)) == leader, 0.0, means[leader] - means)
    return np.where(endless(means, counts), np.inf, found)
