"""``python -m matperm``."""

import sys

from matperm._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
