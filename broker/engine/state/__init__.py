"""What the engine knows: the fleet as a table of places, and what is booked on it."""
