"""Uploads, outputs and checkpoints. PostgreSQL lists them, and the file store holds their bytes."""
