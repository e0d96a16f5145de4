"""How policy version 1 reads text and words its notes. This is released, and never changes."""
