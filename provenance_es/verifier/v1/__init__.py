"""What replay may take as recorded under policy version 1, once text has been erased."""
