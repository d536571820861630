"""Hand a belief's draws to ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.marginal import Seed
from bayesfold.beliefs.own_rows import OwnRows
from bayesfold.beliefs.placed import Placed
from bayesfold.beliefs.simulation import MOST_CELLS, leaves_of, outcomes, parts
from bayesfold.errors import BayesfoldError, ModelError
from bayesfold.model.program import Program

if TYPE_CHECKING:
    from bayesfold.beliefs.belief import Belief

CHAINS = 4  # the draws are independent, but ArviZ's diagnostics want several chains


def data_tree(belief: Belief, draws: int, rng: Seed, own: OwnRows | None = None) -> Any:
    """A DataTree whose posterior has `b[x1]`, `b[x2]`, ... as one variable `b`, along `b_dim`."""
    try:
        import xarray
    except ImportError:
        raise BayesfoldError(
            "to_arviz needs ArviZ. Install it with: pip install 'bayesfold[arviz]'"
        ) from None
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ModelError(f"draws must be a whole number from 1 up, such as 4000, not {draws!r}.")
    chains = CHAINS if draws % CHAINS == 0 else 1
    generator = np.random.default_rng(0 if rng is None else rng)
    sample = belief.sample(draws, generator)
    coordinates: dict[str, Any] = {"chain": range(chains), "draw": range(draws // chains)}
    members: dict[str, list[str]] = {}
    for name in sample.columns:
        members.setdefault(name.partition("[")[0] if name.endswith("]") else name, []).append(name)
    variables: dict[str, Any] = {}
    for stem, names in members.items():
        if stem in ("chain", "draw"):
            raise ModelError(f"ArviZ keeps the name {stem} for itself. Rename that parameter.")
        values = np.stack([sample[name].to_numpy().reshape(chains, -1) for name in names], axis=2)
        if names == [stem]:
            variables[stem] = ("chain", "draw"), values[..., 0]
        else:
            variables[stem] = ("chain", "draw", f"{stem}_dim"), values
            coordinates[f"{stem}_dim"] = [name[len(stem) + 1 : -1] for name in names]
    accuracy = belief.accuracy
    notes = {"inference_library": "bayesfold", "method": accuracy.method, "error": accuracy.error}
    groups = {"posterior": xarray.Dataset(variables, coordinates, notes)}
    if own is not None:
        found = {name: x.to_numpy() for name, x in sample.to_dict().items()}
        for group, tables in _for_rows(belief, own, found, draws, generator).items():
            columns = {
                name: (("chain", "draw", "row"), x.reshape(chains, draws // chains, -1))
                if x.ndim > 1
                else ("row", x)
                for name, x in tables.items()
            }
            shared = {name: coordinates[name] for name in ("chain", "draw")}
            groups[group] = xarray.Dataset(columns, None if group == "observed_data" else shared)
    return xarray.DataTree.from_dict(groups)


def _for_rows(
    belief: Belief, own: OwnRows, sample: dict[str, Floats], draws: int, rng: np.random.Generator
) -> dict[str, dict[str, Floats]]:
    """ArviZ's groups about the rows. One that was seen several times is there as often."""
    model, observed = belief.model, belief.model.likelihood.observed
    if belief.rows * draws > MOST_CELLS:
        raise ModelError(
            f"{draws:,} draws of {belief.rows:,} rows are over the limit of {MOST_CELLS:,} values. "
            "Ask for fewer draws, or use loo()."
        )
    for name in {"chain", "draw", "row"}.intersection(each.name for each in observed):
        raise ModelError(f"ArviZ needs the name {name} for a dimension. Rename that column.")
    rows = own.one_each()
    parameters = Placed(belief.inference, model, rows).draw(leaves_of(model), draws, rng, sample)
    densities = {each.name: each.distribution.log_density(each.value) for each in observed}
    logs = {}
    for name, density in (densities or {"rows": model.likelihood.log_density}).items():
        logs[name], program = np.empty((draws, rows.size)), Program(model.inline(density))
        for part in parts(draws, rows.size):
            [logs[name][part]] = program(
                {**rows.values} | {n: x[part] for n, x in parameters.items()}
            )
    if not observed:  # a function can neither draw, nor say which of its columns it observes
        return {"log_likelihood": logs, "observed_data": dict(rows.values)}
    return {
        "log_likelihood": logs,
        "posterior_predictive": outcomes(model, rows, parameters, draws, rng),
        "observed_data": {each.name: rows.values[each.value.value] for each in observed},
    }
