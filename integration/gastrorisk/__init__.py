"""Gastric risk assessments for a FHIR chart: the job and its command line."""

__version__ = "0.2.0"
