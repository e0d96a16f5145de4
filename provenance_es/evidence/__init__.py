"""Text in, numbers and generated text out: what depth `evidence` works out again. It does no I/O."""
