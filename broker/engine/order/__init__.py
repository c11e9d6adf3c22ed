"""Which waiting job goes next."""
