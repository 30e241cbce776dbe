"""Runs the command in its arguments with workers that start warm and time short rounds."""

import os
import subprocess
import sys

from tests.support.warm_start import a_fork_server

if __name__ == "__main__":
    with a_fork_server() as variables:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables).returncode)
