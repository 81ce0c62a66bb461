"""`python -m primlet`."""

import sys

from primlet.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
