"""``python -m testnet``."""

import sys

from testnet.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
