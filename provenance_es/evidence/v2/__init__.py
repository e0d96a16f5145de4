"""How policy version 2 reads text and words its notes, where that differs from version 1."""
