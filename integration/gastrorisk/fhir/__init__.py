"""HTTP and the FHIR protocol: requests, authentication, search, batches and bulk export."""
