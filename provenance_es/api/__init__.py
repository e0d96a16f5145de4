"""The calls of a window, by what they are for."""
