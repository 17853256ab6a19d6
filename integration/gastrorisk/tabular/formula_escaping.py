"""Protection against CSV formula injection: escaping on write, and its inverse on read."""

import polars as pl

# A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe precedes it.
# In locales whose list separator is a semicolon or a tab, a new cell starts after each of those.
_FORMULA_TRIGGER = r"[=+\-@＝＋－＠]"
_TRIGGER_AT_START = rf"'*(?:\s|{_FORMULA_TRIGGER})"
_TRIGGER_AFTER_SEPARATOR = rf"'*{_FORMULA_TRIGGER}"
_SIGNED_NUMBER = r"^[+-][0-9]+([.][0-9]+)?([eE][+-]?[0-9]+)?$"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Insert an apostrophe before each formula trigger, except the sign of a number."""
    escaped = text.str.replace(f"^({_TRIGGER_AT_START})", "'$1").str.replace_all(
        f"([;\t])({_TRIGGER_AFTER_SEPARATOR})", "$1'$2"
    )
    return pl.when(text.str.contains(_SIGNED_NUMBER)).then(text).otherwise(escaped)


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^'({_TRIGGER_AT_START})", "$1").str.replace_all(
        f"([;\t])'({_TRIGGER_AFTER_SEPARATOR})", "$1$2"
    )
