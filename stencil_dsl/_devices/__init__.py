"""One process with a grid that is split over several devices."""
