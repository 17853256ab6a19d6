"""The morning worklist: its entries, its file formats, and the decisions read back from it."""
