"""Persistent state: the audit log, and the SQLite database (the ledger) derived from it."""
