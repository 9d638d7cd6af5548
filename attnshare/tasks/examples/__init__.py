"""The task that runs a user's own rows, or a benchmark's."""
