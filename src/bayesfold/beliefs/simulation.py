"""`simulate`: whole data sets, each from one draw of the parameters."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.groups.together import AllGroups, Together
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.marginal import Seed, checked_count
from bayesfold.beliefs.placed import Placed, drawn
from bayesfold.errors import DataError, ModelError
from bayesfold.laws.axes import LARGEST_WHOLE
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import parameter
from bayesfold.model.likelihood import Observed
from bayesfold.model.model import Model
from bayesfold.model.modifiers import Censored
from bayesfold.model.program import Program
from bayesfold.observations.batches import Needs, Source
from bayesfold.observations.dates import as_dates
from bayesfold.observations.given import broadcast, fetched, reusable
from bayesfold.observations.intake import Intake
from bayesfold.observations.sifting import Fetched
from bayesfold.observations.summary import Rows
from bayesfold.observations.tables import column_names
from bayesfold.questions.predictive import DRAWN_CELLS

if TYPE_CHECKING:
    import polars as pl

MOST_CELLS = 100_000_000  # draws times rows: 800 MB for each column


def uncensored(each: Observed) -> Distribution:
    law = each.distribution
    return law.base if isinstance(law, Censored) else law


def simulate(
    inference: Inference, intake: Intake, given: Any, draws: int, rng: Seed
) -> pl.DataFrame:
    import polars as pl

    model, count = intake.model, checked_count(draws)
    if not model.likelihood.observed:
        raise ModelError("simulate needs a likelihood written as text, with a family for a column.")
    rows, columns = given_rows(inference, intake, broadcast(reusable(given)))
    if "draw" in [*columns, *intake.observed]:
        raise DataError("simulate numbers the data sets in a column draw. Rename that column.")
    if count * rows.size > MOST_CELLS:
        raise ModelError(
            f"{count:,} draws of {rows.size:,} rows are over the limit of {MOST_CELLS:,} rows in "
            "all. Ask for fewer draws at a time."
        )
    generator = np.random.default_rng(rng)
    if isinstance(inference, AllGroups):
        parameters = Together(*inference.placed(rows)).draw_for_rows(max(count, 1), generator)
    else:
        parameters = Placed(inference, model, rows).draw(leaves_of(model), max(count, 1), generator)
    found = outcomes(model, rows, parameters, max(count, 1), generator)
    draw, row = np.indices((count, rows.size)).reshape(2, -1)
    repeated = {name: each.gather(row) for name, each in columns.items()}
    observed = {
        each.name: _column(each, found[each.name][:count]) for each in model.likelihood.observed
    }
    for name in observed.keys() & (model.dates | inference.summary.dated):
        observed[name] = as_dates(observed[name])
    return pl.DataFrame({"draw": draw} | repeated | observed)


def leaves_of(model: Model) -> frozenset[str]:
    """The parameters that the likelihood reads."""
    laws = (each.distribution.log_density(each.value) for each in model.likelihood.observed)
    return model.inline(model.likelihood.log_density).parameters.union(
        *(model.inline(each).parameters for each in laws)
    )


def outcomes(
    model: Model, rows: Rows, parameters: Mapping[str, Floats], count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Each observed column as (count, rows), given the parameters. Labels are positions."""
    likelihood = model.likelihood
    found = {each.name: np.empty((count, rows.size)) for each in likelihood.observed}
    for part in parts(count, rows.size):
        values = {**rows.values} | {name: x[part] for name, x in parameters.items()}
        for each in likelihood.observed:
            law, table = uncensored(each), found[each.name][part]
            density = law.log_density(each.value)
            names = sorted(density.parameters)
            defined = Program(*(model.inline(parameter(name)) for name in names))(values)
            given = {name: values[name] for name in density.columns - each.value.columns}
            given |= dict(zip(names, defined, strict=True))
            table[:] = drawn(law, given, (len(table), rows.size), rng)
            if np.isnan(table).any():
                raise ModelError(
                    f"{each.place}: {each.name} cannot be drawn, since the belief allows arguments "
                    f"that {law.name} does not. Narrow the prior, or add rows."
                )
            values |= as_read(model, each, table)
    return found


def parts(count: int, rows: int) -> Iterator[slice]:
    """So many draws of so many rows, in pieces."""
    step = max(1, DRAWN_CELLS // rows)
    return (slice(start, start + step) for start in range(0, count, step))


def as_read(model: Model, each: Observed, table: Floats) -> dict[str, Floats]:
    """A drawn column, in each form in which a later line of the likelihood may read it."""
    found, labels = {each.value.value: table}, getattr(uncensored(each), "labels", ())
    for key, coding in model.likelihood.codings.items():
        if coding.column == each.name and key not in found:
            if not labels:
                raise ModelError(
                    f"{each.place}: {each.name} is drawn as a number, but is compared with the "
                    f"label {coding.labels[0]!r}. Leave out the quotes."
                )
            found[key] = np.where(np.array(labels) == coding.labels[0], 0.0, -1.0)[
                table.astype(int)
            ]
    return found


def _column(each: Observed, table: Floats) -> Any:
    import polars as pl

    law, values = uncensored(each), table.ravel()
    if labels := getattr(law, "labels", ()):
        return pl.Series(labels).gather(values.astype(int))
    whole = law.support.whole and (np.abs(values) < LARGEST_WHOLE).all()
    return values.astype(np.int64) if whole else values


def predictors(intake: Intake) -> Needs:
    """The columns that the uncensored outcomes depend on."""
    likelihood, observed = intake.model.likelihood, intake.observed
    read = {k for o in likelihood.observed for k in uncensored(o).log_density(o.value).columns}
    coded = [coding.column for key, coding in likelihood.codings.items() if key in read]
    return intake.wanting(
        tuple(name for name in likelihood.numbers if name in read and name not in observed),
        tuple(name for name in dict.fromkeys([*intake.keys, *coded]) if name not in observed),
    )


def given_rows(
    inference: Inference, intake: Intake, given: Any
) -> tuple[Rows, dict[str, pl.Series]]:
    """The rows, and the columns to repeat in each data set."""
    import polars as pl

    needs, observed = predictors(intake), intake.observed
    wanted = [*needs.labels, *needs.numbers]
    if isinstance(given, int | np.integer) and wanted:
        raise DataError(
            f"The model reads {', '.join(wanted)}, so a number of rows will not do. "
            f"Give their values, as in {{{wanted[0]!r}: [...]}}."
        )
    # The values come uncensored, so the columns that told of censoring no longer hold.
    stale = {*observed, *intake.needs.numbers, *intake.needs.labels}.difference(wanted)
    names = [] if isinstance(given, Source) else column_names(given) or []
    columns = {str(name): _series(given[name]) for name in names if name not in stale}
    if not wanted:
        size = len(_series(given[names[0]])) if names else given
        if not isinstance(size, int | np.integer) or size < 1:
            raise DataError("The model reads no other column. Give the number of rows, from 1 up.")
        rows = Rows({}, int(size))
    else:
        batch, _ = fetched(given, needs, observed[0], intake.model.names)
        rows, _ = intake.given(Fetched((batch,)), needs, observed[0], inference.summary)
        found = {**batch.labels} | {
            name: as_dates(x) if name in batch.dated else pl.Series(x)
            for name, x in batch.numbers.items()
        }
        columns |= {name: x for name, x in found.items() if name not in columns}
    for name in (name for name, x in columns.items() if len(x) != rows.size):
        raise DataError(
            f"{name} has {len(columns[name])} values, for {rows.size} rows. Give one a row."
        )
    return rows, columns


def _series(cells: Any) -> pl.Series:
    import polars as pl

    if isinstance(cells, pl.Series):
        return cells
    plain = np.atleast_1d(cells)
    return pl.Series(plain.tolist() if plain.dtype == object else plain, strict=False)
