"""Cross a problem's spellings with the forms and the questions, through the public interface.

A crossing is named "kind | spelling | form | subject | question". In a pattern, * stands for any
one part, and parts may be left off the end.
"""

import inspect
import re
import time
import warnings
import zlib
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

import bayesfold as bf
from tests.battery.forms import FORMS
from tests.battery.problems import (
    everyday,
    hierarchies,
    lines,
    moving,
    planes,
    refusals,
    scattered,
    wide,
)
from tests.battery.questions import QUESTIONS, SMOOTHED, Allowed, summary

KINDS = {
    name: kind
    for module in (everyday, scattered, lines, planes, refusals, wide, hierarchies, moving)
    for name, kind in inspect.getmembers(module, inspect.isfunction)
    if kind.__module__ == module.__name__ and not name.startswith("_")
}
JOINT, SAMPLED = 1e-3, 0.03  # the targets where several parameters are involved, and for sampling


@dataclass(frozen=True)
class Trial:
    """`verdict` is "ok", "miss", "loose" (short of the target), "refusal", "warning" or "crash"."""

    crossing: str
    verdict: str
    detail: str
    seconds: float


def matches(pattern, crossing):
    """Whether they agree as far as both go."""
    parts = zip(pattern.split(" | "), crossing.split(" | "), strict=False)
    return all(wanted in ("*", part) for wanted, part in parts)


@lru_cache(4)
def problem_of(kind, seed):
    with np.errstate(all="ignore"):
        return KINDS[kind](np.random.default_rng([zlib.crc32(kind.encode()), seed]))


def attempt(crossing, ask, judge, refusal=None):
    """Only `ask` is timed. A miss outranks the warning that came with it."""
    start = time.process_time()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            answer = ask()
        except Exception as error:
            verdict = "refusal" if isinstance(error, bf.BayesfoldError) else "crash"
            if refusal and verdict == "refusal" and re.search(refusal, str(error)):
                verdict = "ok"
            return Trial(crossing, verdict, repr(error), time.process_time() - start)
    seconds = time.process_time() - start
    with np.errstate(all="ignore"):
        worst = np.inf if refusal else np.max(judge(answer))
    verdict = "miss" if not worst <= 1 else "warning" if warned else "ok"
    said = " ".join([*str(answer).split(), *(str(each.message) for each in warned[:1])])
    return Trial(crossing, verdict, f"{worst:.3g} times the allowed error: {said}", seconds)


def calls(form, belief):
    """Each (subject, question, ask, judge) for a belief that has been fitted."""
    problem, single, table = form.problem, form.single(belief), cache(belief.summary)
    sampled = belief.accuracy.method == "sampling"
    target = max(form.target, belief.accuracy.error, SAMPLED * sampled) + problem.precision
    # A group's own belief is integrated apart from the table, and states its own error.
    stated, tabled = (each.accuracy.error + problem.precision for each in (single, belief))
    judge = partial(_off, form.log_evidence, stated)
    yield "belief", "evidence", lambda: single.log_evidence, judge
    for text, truth in problem.truth.items():
        direct = text in single.parameters or form.spelled(text) in belief.parameters
        joint = not direct and len(form.parameters) > 1
        error, smoothed = max(target, JOINT * joint), sampled or joint
        shape = max(SMOOTHED, 5 * error) if smoothed else 10 * error
        allowed = Allowed(stated if direct else error, error * smoothed, shape, sampled)
        if text == "next" and not form.model["likelihood"]:
            continue
        if text == "next":
            marginal = cache(partial(single.predict, problem.given | form.label or None))
            allowed = allowed._replace(tail=error * sampled, shape=shape if sampled else 10 * error)
        else:
            marginal = cache(partial(belief.__getitem__, form.spelled(text)))
            ask = partial(belief.prob, f"{form.spelled(text)} > {truth.marks[7]}")
            yield text, "prob", ask, partial(_off, 1 - truth.cdf(truth.marks[7:8]), error)
        for name, (question, judge) in QUESTIONS.items():
            ask = partial(_ask, question, marginal, truth.marks)
            yield text, name, ask, partial(judge, truth, allowed)
        if direct:
            judge = partial(summary, truth, allowed._replace(error=tabled))
            yield text, "summary", lambda text=text: form.line(table(), text), judge
    if form.best:
        name, *true = form.best
        unit = (problem.truth.get(name) or problem.truth[f"{name}[0]"]).unit
        judge = partial(_off, true, max(target, JOINT) * np.array([[1], [unit]]))
        yield "belief", "best", lambda: belief.best(name)[:, -2:].to_numpy().T, judge


def _off(true, allowed, found):
    return abs(found - np.asarray(true)) / allowed


def _ask(question, marginal, marks):
    return question(marginal(), marks)


def trials(kind, seed, wanted=lambda crossing: True):
    """Every crossing of one problem for which `wanted` holds, as it must for each beginning."""
    problem = problem_of(kind, seed)
    # These draw only their rows from the seed, so the next seed gives a second group.
    rival = partial(problem_of, kind, seed + hasattr(everyday, kind))
    for spelling, changes in ({"plain": {}} | problem.spellings).items():
        model = {"prior": problem.prior, "likelihood": problem.likelihood} | changes
        for name, make in FORMS.items():
            form, stem = make(problem, model, rival), f"{kind} | {spelling} | {name}"
            if form.suits() and wanted(stem):
                yield from trials_of(form, stem, wanted)


def trials_of(form, stem, wanted=lambda crossing: True):
    fit = cache(form.fit)
    fitted = attempt(
        f"{stem} | belief | fit", lambda: fit().accuracy, lambda _: 0, form.problem.refusal
    )
    yield fitted
    if fitted.verdict in ("ok", "warning") and not form.problem.refusal:
        if wanted(crossing := f"{stem} | belief | target"):
            verdict = "ok" if fit().accuracy.error <= form.target else "loose"
            yield Trial(crossing, verdict, f"{fit().accuracy}, for a target of {form.target}", 0)
        with np.errstate(all="ignore"):
            asked = list(calls(form, fit()))
        for subject, question, ask, judge in asked:
            if wanted(crossing := f"{stem} | {subject} | {question}"):
                yield attempt(crossing, ask, judge)
