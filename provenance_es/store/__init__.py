"""Databases, keys and anchors. Only this package knows where a record is kept."""
