"""Read the documents that `inspect` is given, and cut them into chunks."""
