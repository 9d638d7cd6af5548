"""Each plot is a function from a tidy frame to axes."""
