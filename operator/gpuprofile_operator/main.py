"""`gpuprofile-operator`."""

import argparse
import asyncio
import logging
import os
import sys
from contextlib import suppress

from pydantic import ValidationError

from gpuprofile_api import __version__
from gpuprofile_api.problems import explain, missing_extra
from gpuprofile_operator.config import CONFIG_VARIABLE, OperatorConfig


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gpuprofile-operator",
        description=f"Runs the operator. The chart passes its settings as JSON in {CONFIG_VARIABLE}.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.parse_args()
    try:
        from gpuprofile_operator.service import serve
    except ModuleNotFoundError as error:
        parser.exit(2, f"Error: {missing_extra('operator', str(error.name))}\n")
    if CONFIG_VARIABLE not in os.environ:
        parser.exit(
            2,
            f"Error: {CONFIG_VARIABLE} is not set. Install the chart, or copy the value from `helm template`.\n",
        )
    try:
        config = OperatorConfig.model_validate_json(os.environ[CONFIG_VARIABLE])
    except ValidationError as error:
        parser.exit(2, f"Error: {CONFIG_VARIABLE} is not valid: {explain(error)}\n")

    logging.basicConfig(stream=sys.stdout, level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    logging.getLogger(__package__).info("gpuprofile %s runs agents in namespace %s", __version__, config.namespace)
    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(serve(config))
