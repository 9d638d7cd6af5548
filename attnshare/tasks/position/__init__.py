"""The two tasks of *Lost in the Middle*, in which one gold item moves through a list of others."""
