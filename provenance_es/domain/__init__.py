"""What a window is and how it decides. Numbers only: no text, no I/O, no other layer."""
