"""`make e2e`. Its arguments go to pytest. With --fetch, it only fetches what it will need."""

import sys

from dev.full import sandbox, supplies
from dev.paths import VENV_BIN, SetupError

try:
    sandbox.check_host()
    supplies.fetch()
    if sys.argv[1:] != ["--fetch"]:
        sys.exit(sandbox.run([VENV_BIN / "pytest", "-p", "no:cacheprovider", *(sys.argv[1:] or ["tests/e2e"])]))
except SetupError as error:
    sys.exit(f"Error: {error}")
except KeyboardInterrupt:
    sys.exit(130)
