"""Patient records: versions, merges and references between resources."""
