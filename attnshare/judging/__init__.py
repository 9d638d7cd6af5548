"""Texts in, verdicts out: whether a reply is right, and why not if it is wrong."""
