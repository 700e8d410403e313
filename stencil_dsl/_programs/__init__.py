"""Recording calls, the passes over their ops, and running them again."""
