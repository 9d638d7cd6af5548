"""The result folder: its columns, and how it is written, read, merged and brought up to date. No torch."""
