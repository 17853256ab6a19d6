"""Writers to a directory and to a FHIR server."""
