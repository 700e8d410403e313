"""A stencil definition goes in and a loaded kernel comes out. Knows no index spaces."""
