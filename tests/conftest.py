import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _plain_environment(request, monkeypatch):
    """Keep the developer's own job and input out of the tests."""
    for name in list(os.environ) if "gpu" not in request.keywords else ():
        if name == "HOPMAP_INPUT" or name.endswith(("_VISIBLE_DEVICES", "_DEVICE_ORDINAL", "_DEVICE_ORDER")):
            monkeypatch.delenv(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With HOPMAP_NO_SKIPS, as in CI, only a test that needs a GPU may be skipped."""
    report = yield
    if report.skipped and os.environ.get("HOPMAP_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped, which CI forbids: {report.longrepr}"
    return report
