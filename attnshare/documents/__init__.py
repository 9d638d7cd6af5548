"""A user's own documents: reading, attribution, conflicts and cleaning."""
