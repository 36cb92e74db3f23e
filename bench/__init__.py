"""Cloche beside its peers, on this machine and in one run."""
