"""Read the rows of `probe --data` and `inspect --questions`, in our own layout or in a benchmark's."""
