"""Experiment files, units of work, the result store, and local and cluster runs."""
