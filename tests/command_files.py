"""What the tests of the command line start from."""

import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "bayesfold"]
FILES = {
    "coin.toml": 'prior = "p ~ Beta(1, 1)"\nlikelihood = "y ~ Bernoulli(p)"',
    "sharp.toml": 'prior = "p ~ Beta(30, 30)"\nlikelihood = "y ~ Bernoulli(p)"',
    "flat.toml": 'prior = ["m ~ Flat()"]\nlikelihood = "y ~ Normal(m * x, 1)"',
    "two.toml": "[hypotheses.fair]\nlikelihood = {0 = 0.5, 1 = 0.5}\n"
    "[hypotheses.trick]\nlikelihood = {1 = 1}",
    "a.csv": "y,x,arm\n1,1,A\n0,2,B\n1,2,A\n",
    "b.csv": "y,x,arm\n1,1,B\n",
    "none.csv": "y,x,arm\n",
    "heads.csv": "outcome\n1\n1\n",
}


def append(name, text):
    Path(name).write_text(Path(name).read_text() + text)
