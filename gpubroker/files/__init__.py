"""Moves file sets between a directory and the file store, for the client and for executors."""
