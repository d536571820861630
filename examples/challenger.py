"""What the 23 earlier shuttle flights said about launching Challenger at 31 F.

The data are from Dalal, Fowlkes and Hoadley (1989), JASA 84, 945-957.
"""

import tomllib
from pathlib import Path

import bayesfold as bf

HERE = Path(__file__).parent

model = tomllib.loads((HERE / "challenger.toml").read_text(encoding="utf-8"))
belief = bf.Belief(**model).update(bf.read(HERE / "challenger.csv"))

print(f"The coldest of {belief.rows} flights was at 53 F. Below that, the model extrapolates.")
for temperature in (70, 53, 31):
    chance = belief.predict({"temperature": temperature}).pmf(1)
    print(f"Chance of O-ring damage at {temperature} F: {chance:.1%}")
