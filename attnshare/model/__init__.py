"""Model: loading a checkpoint, choosing its device, and turning text into its tokens."""
