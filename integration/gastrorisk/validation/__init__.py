"""The go-live check: the reader against blinded labels for a sample of the site's reports."""
