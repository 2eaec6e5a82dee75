"""Waste in workloads that are not simply idle. Findings never cause a reclaim.

To add one, write a file here and add a row to `finder.PATTERNS`.
"""
