"""FHIR JSON to one flat table."""
