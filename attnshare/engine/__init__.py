"""Prompts in, Readings out. The only code that touches a model."""
