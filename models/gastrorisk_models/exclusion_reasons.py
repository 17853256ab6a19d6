"""The reasons for which a model does not score a row, reported in the `not_scored` column."""

from enum import Enum

import polars as pl


class InputExclusionReason(Enum):
    """A defect in a row's feature values, which correcting the table can remove.

    Each value is the prefix of the `not_scored` message. The prefixes are stored in assessments
    and read back from earlier output files, so they must not change.
    """

    MISSING_ANSWERS = "missing answers: "
    MISSING_VALUES = "missing values: "
    UNREADABLE_VALUE = "unreadable value: "

    @property
    def prefix(self) -> str:
        return self.value

    def build_message(self, detail: pl.Expr) -> pl.Expr:
        """Return the `not_scored` message of each row; null where `detail` is null."""
        return self.prefix + detail

    def matches(self, message: pl.Expr) -> pl.Expr:
        """Return True for each `not_scored` message that has this reason."""
        return message.str.starts_with(self.prefix)


def clear_input_exclusions(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with each `not_scored` message of an InputExclusionReason set to null.

    The values in an earlier output may have been corrected since it was scored. Scoring it again
    reports the defects that remain.
    """
    if "not_scored" not in frame.columns:
        return frame
    message = pl.col("not_scored")
    is_recomputed = pl.any_horizontal(reason.matches(message) for reason in InputExclusionReason)
    return frame.with_columns(pl.when(~is_recomputed).then(message))


def get_upstream_exclusion(frame: pl.DataFrame) -> pl.Expr:
    """Return the `not_scored` message that each row had before it reached the model, or null."""
    return pl.col("not_scored") if "not_scored" in frame.columns else pl.lit(None, pl.String)
