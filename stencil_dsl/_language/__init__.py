"""GTScript's words."""
