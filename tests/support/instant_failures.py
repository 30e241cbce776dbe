"""A pytest plugin. It prints each failure as it happens, so that a run that is later killed loses no traceback."""

import pytest


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}\n", flush=True)
