"""Storage: the chain, the encrypted sidecar, keys and checkpoints. Only this package knows the database."""
