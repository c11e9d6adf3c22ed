"""How much of a job's output is kept: its start and its end."""

HEAD_BYTES = 1 << 20
TAIL_BYTES = 8 << 20
CHUNK_BYTES = 1 << 20
