"""What only `inspect` does: it finds conflicts between chunks, and cleans the list of chunks."""
