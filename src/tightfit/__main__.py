"""`python -m tightfit`."""

import sys

from tightfit.app.main import run

if __name__ == "__main__":
    sys.exit(run())
