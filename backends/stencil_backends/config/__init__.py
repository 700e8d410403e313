"""The settings, and what their defaults take from the machine."""
