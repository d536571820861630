"""What `loo` returns, and the table that compares several models by it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.beliefs.choice import inference_for
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.left_out import LeftOut
from bayesfold.beliefs.own_rows import OwnRows
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.intake import Intake

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """Each row, as predicted from all the others.

    `cdfs`, shaped (2, rows), has the chance of a value below the row's, and of one not above it.
    `refitted` flags the rows without which the belief was fitted again. `error` bounds that of
    each row's `log_density`.
    """

    own: OwnRows
    log_density: Floats
    cdfs: Floats
    refitted: Flags
    error: float

    @classmethod
    def of(cls, inference: Inference, own: OwnRows) -> LeaveOneOut:
        left_out = LeftOut(inference, own)
        figures, refitted = left_out.figures()
        return cls(own, figures[0], figures[1:], refitted, left_out.tolerance)

    @classmethod
    def of_groups(cls, own: OwnRows, tol: float | None) -> LeaveOneOut:
        """Where each group has a belief of its own."""
        intake, groups = Intake(own.intake.model), own.rows.groups
        assert groups is not None
        order, parts = np.argsort(groups, kind="stable"), []
        for rows in np.split(order, np.cumsum(np.bincount(groups))[:-1]):
            some = OwnRows(intake, only_rows(own.batch, rows), own.counted)
            parts.append(
                cls.of(inference_for(intake.model, intake.plan, some.summary(), tol), some)
            )
        fields = zip(*((each.log_density, each.cdfs, each.refitted) for each in parts), strict=True)
        logs, cdfs, refitted = (np.hstack(each)[..., np.argsort(order)] for each in fields)
        return cls(own, logs, cdfs, refitted, max(each.error for each in parts))

    @cached_property
    def counts(self) -> Floats:
        counts = self.own.rows.counts
        return np.ones(len(self.log_density)) if counts is None else counts

    @property
    def elpd(self) -> float:
        """The sum of the rows' log densities. Higher is better."""
        return float(self.counts @ self.log_density)

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from its spread over the rows."""
        return _standard_error(self.log_density, self.counts)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The columns that the model reads, then `log_density` and `pit`."""
        import polars as pl

        pit = pl.Series(self.cdfs.mean(axis=0)).fill_nan(None)
        figures = {"log_density": self.log_density, "pit": pit}
        columns = self.own.columns().items()
        return pl.DataFrame(
            {f"{n} (given)" if n in figures else n: x for n, x in columns} | figures
        )

    def plot(self, x: str | None = None, **options: Any) -> Figure:
        """The residuals against the column `x`, and against a Normal's quantiles."""
        from bayesfold.report.residuals import plot_residuals

        return plot_residuals(self, x, **options)

    def __repr__(self) -> str:
        from bayesfold.report.checks import describe_check
        from bayesfold.report.page import as_text

        return as_text(describe_check(self))


def _standard_error(terms: Floats, counts: Floats) -> float:
    return math.sqrt(counts @ (terms - np.average(terms, weights=counts)) ** 2)


def compared(names: pl.Series, scores: Mapping[int, LeaveOneOut]) -> pl.DataFrame:
    """A line for each name. A model without `scores` was ruled out."""
    import polars as pl

    best = max(scores.values(), key=lambda each: each.elpd)
    lines: list[tuple[float | None, ...]] = [(-math.inf, None, -math.inf, None)] * len(names)
    for n, each in scores.items():
        gaps = each.log_density - best.log_density
        lines[n] = each.elpd, each.se, each.elpd - best.elpd, _standard_error(gaps, each.counts)
    schema = dict.fromkeys(["elpd", "se", "difference", "difference_se"], pl.Float64)
    return pl.DataFrame(lines, schema, orient="row").insert_column(0, names)
