"""A model by name or in memory: loading, devices, its identity, and text to tokens."""
