"""Fields: making, filling, reading and reducing them."""
