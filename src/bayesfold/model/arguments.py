"""The arguments that a distribution is written with: matched to their names, and read."""

import ast
from dataclasses import dataclass

import numpy as np

from bayesfold.model.distributions import FAMILIES
from bayesfold.model.elicited import FROM_INTERVAL, FROM_MOMENTS
from bayesfold.model.expression import INFINITY, MINUS_INFINITY, Expr
from bayesfold.model.reader import Reader

# The arguments of everything that is not a plain family; those after "|" may be left out.
SIGNATURES = {
    "Truncated": "dist | low high",
    "Censored": "dist | right left observed upper",
    "Shifted": "dist by |",
    "Mixture": "weights dists |",
    "Choice": "values | weights",
    "Categorical": "| p logits",
    "OrderedLogistic": "eta cutpoints |",
    "Dirichlet": "weights |",
    "MvNormal": "means sds corr |",
    "LKJ": "eta |",
    "Density": "expression | low high",
    "Sliced": "dist low high n |",
    "RandomWalk": "first sigma |",
    "Reverting": "mean sigma rho |",
    "Jumps": "dist chance |",
}
TAKES_SCALE = ("Gamma", "Exponential")
ELICITED = ({"mean", "sd"}, {"between", "mass"})  # other ways to give a family's two arguments
Arguments = dict[str, ast.expr]


@dataclass(frozen=True)
class ArgumentReader:
    reader: Reader

    def _error(self, problem: str) -> Exception:
        return self.reader.phrase.error(problem)

    def name_of(self, node: ast.expr) -> str:
        return self.reader.phrase.spelling(node.func if isinstance(node, ast.Call) else node)

    def _signature(self, name: str, node: ast.expr) -> str:
        """A family's own arguments, unless a keyword shows that it is given in another way."""
        words = (self.reader.phrase.word(each.arg) for each in getattr(node, "keywords", []))
        foreign = {word.full for word in words if word}.difference(FAMILIES[name].arguments)
        if getattr(node, "args", None):
            foreign.clear()  # what an argument means must never depend on the next one's name
        if name in FROM_INTERVAL and foreign & {"between", "mass"}:
            return "between mass |"
        if name in FROM_MOMENTS and foreign & {"mean", "sd"}:
            return "mean sd |"
        return " ".join([*FAMILIES[name].arguments, "|"])

    def arguments(self, node: ast.expr, signature: str | None = None) -> Arguments:
        name = self.name_of(node)
        signature = signature or SIGNATURES.get(name) or self._signature(name, node)
        needed, optional = (part.split() for part in signature.split("|"))
        usage = f"{name}({', '.join(needed + optional)})"
        if set(needed) in ELICITED:
            other = "mean=..., sd=..." if "sd" in needed else "between=[low, high], mass=0.9"
            usage = f"{name}({', '.join(FAMILIES[name].arguments)}) or {name}({other})"
        if not isinstance(node, ast.Call) or len(node.args) > len(needed + optional):
            raise self._error(f"{name} is written {usage}.")
        given = dict(zip(needed + optional, node.args, strict=False))
        for keyword in node.keywords:
            word = self.reader.phrase.word(keyword.arg)
            key = word.full if word else "**"
            if name in TAKES_SCALE and key == "scale" and "rate" in needed:
                needed[-1] = "scale"
            known = key in needed + optional or (key == "rate" and name in TAKES_SCALE)
            if key in given or not known:
                raise self._error(f"{name} cannot take {key}= here. It is written {usage}.")
            given[key] = keyword.value
        if name in TAKES_SCALE and {"rate", "scale"} <= given.keys():
            raise self._error(f"{name} takes a rate or a scale, not both. Leave one out.")
        if missing := [key for key in needed if key not in given]:
            raise self._error(f"{name} lacks its {missing[0]}. It is written {usage}.")
        return {key: given[key] for key in needed + optional if key in given}

    def _optional(self, given: Arguments, key: str, default: Expr) -> Expr:
        return self.reader.expression(given[key]) if key in given else default

    def _ends(self, given: Arguments) -> tuple[Expr, Expr]:
        return self._optional(given, "low", MINUS_INFINITY), self._optional(given, "high", INFINITY)

    def labelled(self, node: ast.expr) -> dict[str, Expr]:
        """Read `{label: expression, ...}`."""
        keys = [self.reader.phrase.word(k) for k in node.keys] if isinstance(node, ast.Dict) else []
        labels = [key.value for key in keys if key]
        if not isinstance(node, ast.Dict) or not 2 <= len(set(labels)) == len(keys):
            raise self._error('expected two or more distinct labels, as {"red": 1, "blue": 1}.')
        return dict(zip(labels, map(self.reader.expression, node.values), strict=True))

    def _items(self, node: ast.expr) -> list[ast.expr]:
        if not isinstance(node, ast.List | ast.Tuple) or not node.elts:
            raise self._error(f"expected a list in [brackets], not {self.name_of(node)[:80]}.")
        return node.elts

    def expressions(self, node: ast.expr) -> list[Expr]:
        return [self.reader.expression(item) for item in self._items(node)]

    def _number(self, node: ast.expr) -> float:
        word = self.reader.phrase.word(node)
        value = None if word and word.kind == "text" else self.reader.expression(node)
        if value is None or not (value.is_number and np.isfinite(value.value)):
            raise self._error(
                f"{self.reader.phrase.spelling(node)[:80]} must be a fixed, finite number. "
                "For named alternatives, use Hypotheses or Categorical."
            )
        return float(value.value)
