"""One feature row for each exam and questionnaire session."""
