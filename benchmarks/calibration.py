"""Is the stated error honest? Seeded problems from tests/battery, in every form, on every question.

python -m benchmarks.calibration 300 7000                          # 300 problems, from seed 7000
python -m benchmarks.calibration 1 3 "ridge | plain | grouped"     # some crossings of one
"""

import argparse
from collections import Counter
from functools import partial

from tests.battery.trials import KINDS, matches, trials

VERDICTS = ("ok", "miss", "loose", "refusal", "warning", "crash")


def main(count: int, first: int, pattern: str) -> bool:
    """Print each call that fell short, the slowest calls and the totals. True if all were ok."""
    kinds = [kind for kind in KINDS if matches(pattern, kind)]
    totals, times = Counter(dict.fromkeys(VERDICTS, 0)), []
    for n in range(count):
        kind, seed = kinds[n % len(kinds)], first + n // len(kinds)
        for trial in trials(kind, seed, partial(matches, pattern)):
            call = f'1 {seed} "{trial.crossing}"'
            totals[trial.verdict] += 1
            times.append((trial.seconds, call))
            if trial.verdict != "ok":
                print(f"{trial.verdict}: {call}: {trial.detail}", flush=True)
    for seconds, call in sorted(times, reverse=True)[:10]:
        print(f"{seconds:.2f} s: {call}")
    print(
        f"{count} problems, {len(times)} calls:", *(f"{v} {n}" for v, n in totals.items()), sep="  "
    )
    return totals["ok"] == len(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, nargs="?", default=5 * len(KINDS), help="of problems")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("pattern", nargs="?", default="*", help="of the crossings to run")
    raise SystemExit(not main(**vars(parser.parse_args())))
