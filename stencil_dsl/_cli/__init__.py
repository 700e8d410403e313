"""The subcommands of `stencil-dsl`, and tables for people."""
