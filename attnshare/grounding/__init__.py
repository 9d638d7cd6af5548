"""Say which sentences of a reply its documents do not support. One fixed reader does this, whichever model replied."""
