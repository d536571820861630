"""Hand a belief's draws to ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.beliefs.marginal import Seed
from bayesfold.errors import BayesfoldError, ModelError

if TYPE_CHECKING:
    from bayesfold.beliefs.belief import Belief

CHAINS = 4  # the draws are independent, but ArviZ's diagnostics want several chains


def data_tree(belief: Belief, draws: int, rng: Seed) -> Any:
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
    sample = belief.sample(draws, 0 if rng is None else rng)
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
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coordinates, notes)})
