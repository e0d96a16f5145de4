"""A check of bundles, written from the format, events and invariants pages with no sight of the source."""
