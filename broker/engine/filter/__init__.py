"""Which places could run a job, and which of those have room for it now."""
