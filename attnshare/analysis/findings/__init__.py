"""Say in sentences what the tables show. Each module reads the tables of the module of its name in `tables`."""
