"""Read users' files as rows, documents and lists of heads. Nothing here imports torch."""
