"""The rules of policy version 2, where they differ from version 1's."""
