"""The one way to put a question about documents to a model, with the source of its reply and the fixes."""
