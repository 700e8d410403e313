"""The decorator, and the objects that users call."""
