"""Facts about GPUs: the catalogue, model names, sizes and versions. Pure."""
