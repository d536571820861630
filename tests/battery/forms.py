"""The ways to put one problem to bayesfold. Each must give the same answers."""

import re

import numpy as np

import bayesfold as bf
from tests.battery.oracles import best_of


def declared(prior, sign="~"):
    return re.findall(rf"(?:^|; )([\w\[\]{{}}.]+) {sign} ", prior)


def size(rows):
    return len(next(iter(rows.values())))


class Alone:
    """`rival()` is another problem with the same model, or this one again."""

    def __init__(self, problem, model, rival):
        self.problem, self.rival, self.model, self.best = problem, rival, model, problem.best
        self.target, self.log_evidence = problem.target, problem.log_evidence
        self.parameters, self.labelled, self.label = declared(model["prior"]), [], {}
        self.plain = all(map(str.isidentifier, self.parameters)) and len(self.parameters) <= 4
        self.plain &= not re.search(r"\] *~", problem.prior)

    def suits(self):
        return True

    def fit(self):
        return bf.Belief(**self.model).update(self.problem.data)

    def spelled(self, text, label="A"):
        return re.sub(r"\w+", lambda w: w[0] + f"[{label}]" * (w[0] in self.labelled), text)

    def single(self, belief):
        """What holds the evidence and makes predictions."""
        return belief

    def line(self, table, name):
        return table.filter(parameter=self.spelled(name))

    def both(self):
        """The problem's rows as group A, and its rival's as group B."""
        rival, name = self.rival(), self.parameters[-1]
        one, other = self.problem.data, rival.data
        if rival is not self.problem and name in rival.truth:
            laws = self.problem.truth[name], rival.truth[name]
            x = np.union1d(*(law.spanned(400) for law in laws))
            self.best = name, *best_of(x, [1], np.array([[law.cdf(x)] for law in laws]))
        labels = ["A"] * size(one) + ["B"] * size(other)
        return {c: np.r_[one[c], other[c]] for c in one} | {"copy": labels}


class Streamed(Alone):
    """The last rows come one at a time, and the belief is read before each."""

    def suits(self):
        return size(self.problem.data) > 2 and not self.problem.refusal

    def fit(self):
        data = self.problem.data
        belief = bf.Belief(**self.model).update({c: x[:-2] for c, x in data.items()})
        for row in (-2, -1):
            belief[belief.parameters[0]].mean()
            belief = belief.update({c: x[row] for c, x in data.items()})
        return belief


class Grouped(Alone):
    def suits(self):
        return self.plain

    def fit(self):
        self.labelled = declared(self.model["prior"], "[~=]")
        return bf.Belief(**self.model).by("copy").update(self.both())

    def single(self, belief):
        return belief.group("A")

    def line(self, table, name):
        return table.filter(parameter=name, copy="A")


class Indexed(Alone):
    """The last parameter gets an index: with two labels if nothing is shared, or else with one."""

    def suits(self):
        return self.plain and self.model["likelihood"] and "Density" not in self.model["prior"]

    def fit(self):
        self.labelled = [self.parameters[-1], *declared(self.model["prior"], "=")]
        self.label, rows = {"copy": "A"}, self.problem.data
        if len(self.parameters) > 1:
            self.target = max(self.target, 1e-3)
            rows = rows | {"copy": ["A"] * size(rows)}
        else:
            rows = self.both()
            self.log_evidence = self.log_evidence and self.log_evidence + self.rival().log_evidence
        texts = {part: self.spelled(self.model[part], "copy") for part in ("prior", "likelihood")}
        return bf.Belief(**self.model | texts).update(rows)


FORMS = {form.__name__.lower(): form for form in (Alone, Grouped, Indexed, Streamed)}
