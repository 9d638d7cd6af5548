"""Measurements that are scripts, and not experiment files."""
