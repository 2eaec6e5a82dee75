"""Reads the ledger and the findings, and shows them as a table, CSV or a page."""
