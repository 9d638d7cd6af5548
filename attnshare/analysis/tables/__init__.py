"""Each module makes a few of the tables that `summarize` returns."""
