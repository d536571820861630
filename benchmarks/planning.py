"""An adaptive experiment: a trial's time against QUEST+, and chosen trials against even ones."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import special

import bayesfold as bf
from benchmarks.timing import Result, median_time, show

PRIOR = "threshold ~ Uniform(-3, 3); width ~ Uniform(0.2, 3); lapse ~ Uniform(0, 0.1)"
LIKELIHOOD = "right ~ Bernoulli(0.5 + (0.5 - lapse) * Phi((x - threshold) / width))"
STIMULI, TRIALS = np.linspace(-3, 3, 41), 40
GRID = {
    "mean": np.linspace(-3, 3, 61),
    "sd": np.linspace(0.2, 3, 29),
    "lapse_rate": np.linspace(0, 0.1, 11),
}
OBSERVERS, WANTED_SD, MOST_TRIALS, READ_EVERY = 21, 0.4, 600, 10
GOLDEN = (5**0.5 - 1) / 2  # steps of this share leave any first few stimuli evenly spread

Observer = Callable[[float], int]


def observer(seed: int) -> Observer:
    rng = np.random.default_rng(seed)
    threshold, width = rng.uniform(-1.5, 1.5), rng.uniform(0.4, 1.2)
    return lambda x: int(rng.random() < 0.5 + 0.48 * special.ndtr((x - threshold) / width))


def chosen(belief: bf.Belief, trial: int) -> float:
    return float(STIMULI[belief.information({"x": STIMULI}).argmax()])


def even(belief: bf.Belief, trial: int) -> float:
    return float(STIMULI[int((0.5 + trial * GOLDEN) % 1 * len(STIMULI))])


def ours(seed: int) -> None:
    belief, answer = bf.Belief(PRIOR, LIKELIHOOD), observer(seed)
    for trial in range(TRIALS):
        x = chosen(belief, trial)
        belief = belief.update({"x": x, "right": answer(x)})


def theirs(seed: int) -> None:
    from questplus import QuestPlus

    answer = observer(seed)
    quest = QuestPlus(
        stim_domain={"intensity": STIMULI},
        param_domain=GRID | {"lower_asymptote": 0.5},
        outcome_domain={"response": [1, 0]},
        func="norm_cdf",
        stim_scale="linear",
    )
    for _ in range(TRIALS):
        stimulus = quest.next_stim
        quest.update(stim=stimulus, outcome={"response": answer(stimulus["intensity"])})


def trials_needed(choose: Callable[[bf.Belief, int], float], seed: int) -> int:
    belief, answer = bf.Belief(PRIOR, LIKELIHOOD), observer(seed)
    while belief.rows < MOST_TRIALS:
        x = choose(belief, belief.rows)
        belief = belief.update({"x": x, "right": answer(x)})
        if belief.rows % READ_EVERY == 0 and belief["threshold"].std() <= WANTED_SD:
            break
    return belief.rows


def run(observers: int = OBSERVERS) -> Iterator[Result]:
    seeds = range(min(3, observers))
    one, other = (
        np.mean([median_time(partial(experiment, seed), 3) for seed in seeds]) / TRIALS
        for experiment in (ours, theirs)
    )
    yield Result("one trial of 40, with 41 stimuli", one, "questplus, 61 x 29 x 11", other, 2)
    few, many = (
        float(np.mean([trials_needed(choose, seed) for seed in range(observers)]))
        for choose in (chosen, even)
    )
    title = f"a threshold to an sd of {WANTED_SD}, mean of {observers} observers"
    yield Result(title, few, "evenly spread stimuli", many, 1, "trials")


if __name__ == "__main__":
    show(run())
