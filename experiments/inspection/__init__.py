"""The measurements behind `attnshare inspect`."""
