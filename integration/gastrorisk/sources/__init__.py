"""Sources of patient records: a directory, FHIR search and FHIR Bulk Data export."""
