"""Runs the calls of a program tile by tile, so that one finds in the cache what another left."""
