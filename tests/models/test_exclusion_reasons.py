import polars as pl

from gastrorisk_models.exclusion_reasons import clear_input_exclusions


def test_clear_input_exclusions_keeps_only_other_reasons():
    input_messages = [
        "missing answers: the risk is low to high until these are answered: age",
        "missing values: sex",
        "unreadable value: row 2, column sex takes female or male",
    ]
    other_messages = ["incomplete view", "reviewed, missing values: none", None]
    frame = pl.DataFrame({"not_scored": [*input_messages, *other_messages]})
    assert clear_input_exclusions(frame)["not_scored"].to_list() == [None] * 3 + other_messages


def test_clear_input_exclusions_accepts_frame_without_not_scored():
    frame = pl.DataFrame({"age": [50]})
    assert clear_input_exclusions(frame).equals(frame)
