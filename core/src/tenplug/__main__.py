"""`python -m tenplug`."""

import sys

from tenplug.cli import main

if __name__ == "__main__":
    sys.exit(main())
