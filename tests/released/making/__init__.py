"""Seeded inputs for `freeze.py`. Tests read what it stored, so these may change."""
