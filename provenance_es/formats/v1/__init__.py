"""The message formats as policy version 1 reads and repairs them. They are released, and never change."""
