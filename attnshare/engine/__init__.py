"""The engine turns Prompts into Readings. It is the only code that runs a model, and it knows no task."""
