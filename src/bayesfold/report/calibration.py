"""For yes/no outcomes: how often what was given each chance came about."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.modelled import Missing
from bayesfold.beliefs.questions import observed_named
from bayesfold.errors import DataError, ModelError
from bayesfold.observations.sifting import Fetched
from bayesfold.report.canvas import DATA, PRIOR, legend, panels, percent, text
from bayesfold.report.rows import Shown, asked, binned, evenly, trials

MAX_ROWS = 20_000  # a tenth of these fix a share to 0.01
CELLS, MOST_DRAWS = 4_000_000, 10_000  # draws times rows, so each row has 200 draws or more
MAX_BINS = 10


def plot_calibration(
    belief: Belief,
    name: str | None = None,
    *,
    data: Any,
    counts: Any = None,
    missing: Missing = "raise",
    bins: int | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Rows in bins of about equal size by their predicted chance, against the share observed."""
    observed = observed_named(belief.ledger.intake, name)
    per, mean = trials(observed), observed.distribution.mean()
    if per is None or mean is None:
        raise ModelError(
            f"Calibration is for a Bernoulli or Binomial column, which {observed.name} is not. "
            'Use kind="predictive".'
        )
    if bins is not None and not (isinstance(bins, int) and bins > 0):
        raise ModelError(f"bins must be a whole number, from 1 up, not {bins!r}.")
    whole = Shown.of(belief, data, counts, missing)
    if not len(rows := np.flatnonzero(whole.each(per))):
        raise DataError("No row has any trials, so there is nothing to plot.")
    # Rows that are picked evenly could fall in step with a pattern in the file.
    shown = whole[np.random.default_rng(0).permutation(rows)[evenly(len(rows), MAX_ROWS)]]
    each_row = asked(belief, observed.name, mean / per).at(Fetched((shown.batch,)))
    chances = each_row.sample(min(CELLS // shown.batch.size, MOST_DRAWS), rng=0).mean(axis=0)
    weights = shown.weights  # a survey's are scaled to Kish's effective number of rows
    weights = weights * weights.sum() / (weights @ weights) if shown.weighted else weights
    tries, hits = (weights * shown.each(each) for each in (per, observed.value))
    which = binned(chances, tries, bins or int(np.clip(np.sqrt(tries.sum() / 2), 1, MAX_BINS)))
    n, k, expected = (np.bincount(which, each) for each in (tries, hits, tries * chances))
    tail = (1 - checked_level(level)) / 2
    low = np.where(k > 0, betaincinv(k + 0.5, n - k + 0.5, tail), 0)  # Jeffreys's interval
    high = np.where(k < n, betaincinv(k + 0.5, n - k + 0.5, 1 - tail), 1)
    figure, [panel] = panels(1, ax, height=3.8)
    top = min(1.0, 1.1 * max(high.max(), (expected / n).max()))
    bottom = max(0.0, 1 - 1.1 * (1 - min(low.min(), (expected / n).min())))
    bottom = bottom if bottom > top / 3 else 0.0
    panel.plot([bottom, top], [bottom, top], "--", color=PRIOR, lw=1, label="as predicted")
    panel.plot(expected / n, k / n, "o", ms=5, color=DATA, label="observed")
    panel.vlines(expected / n, low, high, color=DATA, alpha=0.5, label=f"{percent(level)} interval")
    panel.set_xlabel(f"predicted chance of {text(observed.name)}")
    panel.set_ylabel("observed share")
    some = f"{shown.batch.size:,} of {len(rows):,} rows, at random"
    legend(panel, some * (len(rows) > MAX_ROWS))
    return figure
