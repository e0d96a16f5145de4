"""What is signed and hashed, and so all that depth `chain` checks. It does no I/O."""
