"""Tables as text."""

from bayesfold.report.page import Grid, as_text


def test_a_very_long_label_is_whole_and_pads_no_other_line():
    label = "x" * 500
    text = as_text([Grid(["arm", "mean"], [["a", "1"], [label, "2"], ["bb", "3"]])])
    assert text.splitlines() == ["arm  mean", "a       1", f"{label}     2", "bb      3"]
