"""The table `reviews`: the latest decision about each assessment."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from gastrorisk.domain.reviews import Review
from gastrorisk.state.database import Database
from gastrorisk_mapping import ReviewedFindings

_decode_review = msgspec.json.Decoder(Review).decode


@dataclass(frozen=True)
class ReviewRepository:
    database: Database

    def list_reviews(self) -> list[Review]:
        """Return the reviews, oldest first. One may be of content that was amended since."""
        values = self.database.fetch_column("SELECT value FROM reviews ORDER BY rowid")
        return list(map(_decode_review, values))

    def find_review(self, assessment_id: str) -> Review | None:
        values = self.database.fetch_column(
            "SELECT value FROM reviews WHERE key = ?", assessment_id
        )
        return _decode_review(values[0]) if values else None

    def get_reviewed_findings(self) -> dict[str, ReviewedFindings]:
        """Return the `reviews` argument of `to_features`."""
        return {
            review.source: ReviewedFindings(review.content_hash, review.findings)
            for review in self.list_reviews()
            if review.findings is not None
        }

    def save_reviews(self, reviews: Iterable[Review]) -> None:
        self.database.executemany(
            "REPLACE INTO reviews (key, value) VALUES (?, ?)",
            ((review.assessment_id, msgspec.json.encode(review)) for review in reviews),
        )
