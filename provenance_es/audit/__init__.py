"""Reading the record: replay, verification, explanations, bundles and reports. Nothing here writes to it."""
