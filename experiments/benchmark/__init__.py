"""`make benchmark`. Run it on a quiet machine: each ratio compares two things measured back to back."""
