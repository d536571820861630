"""Each kind of belief as plain data, and back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import AnyBelief, Hypotheses
from bayesfold.beliefs.hypotheses.outcomes import Outcomes
from bayesfold.beliefs.hypotheses.rivals import Rivals, rivals_of
from bayesfold.errors import DataError, ModelError
from bayesfold.io.saving.container import count, field, floats, require, texts
from bayesfold.io.saving.probes import outcome_probes, probes_of, refuse_changed, store_probes
from bayesfold.io.saving.stored_summary import restore_summary, store_summary
from bayesfold.io.saving.stored_values import is_plain, restore_value, store_value
from bayesfold.model.model import Model
from bayesfold.model.modifiers import SUM_SLACK
from bayesfold.observations.ledger import Ledger


@dataclass(frozen=True)
class Supplied:
    """What the caller of `load` gives again."""

    using: Mapping[str, Any]
    log_likelihood: Callable[..., Any] | None
    likelihood: Callable[[Any, Any], float] | None
    tol: float | None


def store_belief(belief: AnyBelief) -> dict[str, Any]:
    if isinstance(belief, Hypotheses):
        return _store_hypotheses(belief)
    model, ledger = belief.model, belief.ledger
    plain = {name: _as_plain(value) for name, value in model.using.items()}
    return {
        "kind": "belief",
        "prior": model.prior.text,
        "likelihood": model.likelihood.text,
        "using": [{"name": n, "value": store_value(v)} for n, v in plain.items() if v is not None],
        "supplied": list(_objects(model)),
        "tol": belief.tol and float(belief.tol),
        "by": belief.labels.columns if isinstance(belief, Groups) else [],
        "summary": store_summary(ledger.summary, ledger.intake.plan),
        "probes": store_probes(probes_of(ledger)),
    }


def restore_belief(stored: Any, supplied: Supplied) -> AnyBelief:
    kind = field(stored, "kind", str)
    require(kind in ("belief", "outcomes", "models"), "its kind is unknown")
    _check_supplied(stored, supplied)
    return (_restore_one if kind == "belief" else _restore_hypotheses)(stored, supplied)


def _as_plain(value: Any) -> Any:
    """A number as it is, a list or an array as a tuple, and anything else as None."""
    value = value.tolist() if hasattr(value, "tolist") and not callable(value) else value
    value = tuple(value) if isinstance(value, list | range) else value
    return value if is_plain(value) else None


def _objects(model: Model) -> dict[str, Any]:
    """What the text takes from `using`, and a file cannot hold."""
    text = f"{model.prior.text}\n{model.likelihood.text or ''}"
    return {
        name: value
        for name, value in model.using.items()
        if _as_plain(value) is None and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    }


def _check_supplied(stored: Any, supplied: Supplied) -> None:
    """Name everything that is missing at once."""
    kind = stored["kind"]
    own = [stored] if kind == "belief" else []
    models = field(stored, "beliefs", list) if kind == "models" else own
    names = [n for each in models for n in texts(each, "supplied") if n not in supplied.using]
    entries = ", ".join(f"{name!r}: ..." for name in dict.fromkeys(names))
    missing = [f"using={{{entries}}}"] if names else []
    wanted = {
        "log_likelihood": kind == "belief" and field(stored, "likelihood") is None,
        "likelihood": kind == "outcomes" and field(stored, "tables") is None,
    }
    for option, needed in wanted.items():
        if needed and not callable(getattr(supplied, option)):
            missing.append(f"{option}=...")
        elif not needed and getattr(supplied, option) is not None:
            raise ModelError(f"it was not made with a {option} function. Leave that out.")
    if missing:
        raise ModelError(
            "it was made with Python functions or objects, which are not stored. Give the same "
            f"ones again, in Python: load(path, {', '.join(missing)})."
        )


def _restore_one(stored: Any, supplied: Supplied) -> Belief | Groups:
    using = dict(supplied.using)
    for entry in field(stored, "using", list):
        name, value = field(entry, "name", str), restore_value(field(entry, "value"))
        if name in using and _as_plain(using[name]) != value:
            raise ModelError(
                f"it was made with {name} = {value!r:.60}, and using gives another value. Leave "
                f"{name} out: it is stored."
            )
        using[name] = value
    fresh: Belief | Groups
    fresh = belief = Belief(
        field(stored, "prior", str),
        field(stored, "likelihood", str, None),
        log_likelihood=supplied.log_likelihood,
        using=using,
        tol=field(stored, "tol", float, None) if supplied.tol is None else supplied.tol,
    )
    if by := texts(stored, "by"):
        fresh = belief.by(*by)
    intake = fresh.ledger.intake
    ledger = Ledger(intake, restore_summary(field(stored, "summary"), intake))
    refuse_changed(stored, probes_of(ledger))
    return fresh.of(ledger, fresh.tol)


def _store_hypotheses(hypotheses: Hypotheses) -> dict[str, Any]:
    state = hypotheses.state
    common = {
        "names": list(map(store_value, state.names)),
        "prior": hypotheses.prior,
        "rows": int(state.rows),
        "skipped": int(state.skipped),
    }
    if isinstance(state, Rivals):
        _refuse_clashes(state)
        beliefs = list(map(store_belief, state.beliefs))
        return {"kind": "models", **common, "beliefs": beliefs, "ruled_out": list(state.ruled_out)}
    tables = None
    if not callable(state.likelihood):
        tables = [
            {"outcomes": list(map(store_value, table)), "chances": np.array([*table.values()])}
            for table in state.likelihood
        ]
    totals = {"sums": state.sums, "residues": state.residues}
    state = replace(state, examples=tuple(filter(is_plain, state.examples)))
    checks = {
        "examples": list(map(store_value, state.examples)),
        "probes": store_probes(outcome_probes(state)),
    }
    return (
        {"kind": "outcomes", **common, "tables": tables, "column": state.column} | totals | checks
    )


def _refuse_clashes(state: Rivals) -> None:
    """`load` takes one `using` for all the models, so a name must mean one thing in them."""
    for name, value in (pair for each in state.beliefs for pair in _objects(each.model).items()):
        if any(each.model.using.get(name, value) is not value for each in state.beliefs):
            raise DataError(
                f"Two models use the name {name} for different objects, which load could not tell "
                "apart. Rename one, or give both the same object."
            )


def _distinct(stored: Any, key: str) -> tuple[Any, ...]:
    values = tuple(map(restore_value, field(stored, key, list)))
    require(len(set(values)) == len(values), f"one of the {key} is listed twice")
    return values


def _chances(stored: Any, key: str, size: int) -> np.ndarray:
    chances = floats(stored, key, size, low=0, high=1 + SUM_SLACK)
    require(abs(chances.sum() - 1) <= SUM_SLACK, f"{key} must sum to 1")
    return chances


def _restore_hypotheses(stored: Any, supplied: Supplied) -> Hypotheses:
    names = _distinct(stored, "names")
    size, rows, skipped = len(names), count(stored, "rows"), count(stored, "skipped")
    prior = _chances(stored, "prior", size)
    state: Outcomes | Rivals
    if stored["kind"] == "models":
        beliefs, reasons = _restore_models(stored, names, supplied), texts(stored, "ruled_out")
        require(len(reasons) == size, "ruled_out has the wrong length")
        left = np.array([not reason for reason in reasons])
        state = Rivals(names, beliefs, reasons, rows, skipped)
    else:
        tables = []
        for table in field(stored, "tables", list, None) or ():
            outcomes = _distinct(table, "outcomes")
            chances = _chances(table, "chances", len(outcomes)).tolist()
            tables.append(dict(zip(outcomes, chances, strict=True)))
        require(supplied.likelihood or len(tables) == size, "a table is missing")
        sums, residues = floats(stored, "sums", size, low=-np.inf), floats(stored, "residues", size)
        likelihood, column = (
            supplied.likelihood or tuple(tables),
            field(stored, "column", str, None),
        )
        left = sums > -np.inf
        examples = tuple(map(restore_value, field(stored, "examples", list)))
        state = Outcomes(names, likelihood, column, sums, residues, rows, skipped, examples)
        refuse_changed(stored, outcome_probes(state))
    require(prior[left].any(), "every hypothesis is ruled out")
    return Hypotheses.of(prior, state)


def _restore_models(
    stored: Any, names: tuple[Any, ...], supplied: Supplied
) -> tuple[Belief | Groups, ...]:
    beliefs = tuple(_restore_one(each, supplied) for each in stored["beliefs"])
    require(len(beliefs) == len(names), "each hypothesis needs one model")
    # Models that were ruled out stopped taking rows, so it is their empty forms that are compared.
    empty = [b.of(Ledger(b.ledger.intake, b.ledger.intake.empty()), None) for b in beliefs]
    rivals_of(dict(zip(names, empty, strict=True)))
    return beliefs
