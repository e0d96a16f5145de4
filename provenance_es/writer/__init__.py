"""Locks a window, decides, commits and anchors."""
