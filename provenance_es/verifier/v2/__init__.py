"""What replay may take as recorded under policy version 2, once text has been erased."""
