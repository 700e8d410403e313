"""The parts of `stencil_dsl.io.Writer`."""
