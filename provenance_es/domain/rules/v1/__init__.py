"""The rules of policy version 1. They are released, and never change."""
