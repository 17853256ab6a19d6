import pytest

from gastrorisk.errors import InputError
from gastrorisk.tabular.ratings_table import read_ratings
from gastrorisk_models.cancer_risk.ratings import BUNDLED_RATINGS_PATH, load_bundled_ratings

BUNDLED_TEXT = BUNDLED_RATINGS_PATH.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old_text", "new_text"), [(",", ";"), ("expert,from", "Ratings of May\n\nExpert,From")]
)
def test_read_ratings_accepts_other_separator_and_title(tmp_path, old_text, new_text):
    assert old_text in BUNDLED_TEXT
    path = tmp_path / "ratings.csv"
    path.write_text(BUNDLED_TEXT.replace(old_text, new_text), encoding="utf-8")
    assert read_ratings(path) == load_bundled_ratings()


def test_read_ratings_names_row_of_invalid_rating(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text(BUNDLED_TEXT + "Li,smoking,gastric_cancer,+,huge\n", encoding="utf-8")
    with pytest.raises(InputError, match="row 42, column rating takes"):
        read_ratings(path)
