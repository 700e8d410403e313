"""The passes that every native backend shares: types, extents, dependences."""
