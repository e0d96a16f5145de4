"""All that can say `verified`. It reads a record through an interface, and never writes."""
