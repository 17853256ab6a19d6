"""The parts of FHIR R4 that the mapping decodes."""
