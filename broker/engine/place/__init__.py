"""Which of the places with room is best, and which room to hold for a job that has none."""
