"""What people ask of a record: verify, find, follow, explain, export, report and what if. None changes a window."""
