"""Accounts for every held GPU-hour."""
