"""A synthetic dataset, and a local FHIR server to load it into."""
