"""Words that stand for a number or for a gap, in files and in frames alike."""

import math
from string import ascii_lowercase

SHEET_ERRORS = ("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
MISSING_WORDS = (
    *("", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "\\n"),
    *(f".{letter}" for letter in ("", *ascii_lowercase)),  # Stata and SAS
    *map(str.lower, SHEET_ERRORS),
)
MISSING_LABELS = ("", ".", "<NA>", "NaN", "\\N", *SHEET_ERRORS)  # None and NA can be real labels
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(MISSING_WORDS, math.nan)
