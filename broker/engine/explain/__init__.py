"""Why a job waits, worked out by the same checks that would place it."""
