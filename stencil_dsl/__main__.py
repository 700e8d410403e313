"""The `stencil-dsl` command."""

import sys

from stencil_dsl._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
