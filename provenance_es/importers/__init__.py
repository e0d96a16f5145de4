"""Reads saved conversations and the logs of other programs."""
