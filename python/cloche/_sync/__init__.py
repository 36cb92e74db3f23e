"""The sync classes."""
