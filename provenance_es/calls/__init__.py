"""Reads what goes to and comes from a provider: settings, responses, streams and errors. No verdict rests on it."""
