"""From a call's arguments to its ops, with every check that comes before a write."""
