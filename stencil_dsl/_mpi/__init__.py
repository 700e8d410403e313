"""What the ranks of a split grid do together."""
