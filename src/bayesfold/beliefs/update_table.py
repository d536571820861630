"""The frame that `table` returns."""

import polars as pl


class UpdateTable(pl.DataFrame):
    """A Polars frame that prints with its total, P(E). Frames made from it print as usual."""

    log_evidence: float | None = None

    def __str__(self) -> str:
        from bayesfold.report.page import as_text
        from bayesfold.report.tables import describe_table

        return super().__str__() if self.log_evidence is None else as_text(describe_table(self))

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        from bayesfold.report.page import as_html
        from bayesfold.report.tables import describe_table

        if self.log_evidence is None:
            return super()._repr_html_(_from_series=_from_series)
        return as_html(describe_table(self))
