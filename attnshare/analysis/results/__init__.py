"""Load trials from folders and tables, and bring them to one set of columns."""
