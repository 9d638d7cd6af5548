"""Lay tables and their numbers out for people to read: in a terminal, on a page, or in a paper."""
