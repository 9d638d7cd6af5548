"""The one way to ask a model about documents: the wording, the judge, and the source of a reply."""
