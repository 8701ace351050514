"""`python -m voxloom`."""

import sys

from voxloom.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
