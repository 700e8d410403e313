"""A field without its values: its space, its walls, and the moves that fill its layers."""
