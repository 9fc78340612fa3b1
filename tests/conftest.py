import os
import warnings

import pytest
import torch
from hypothesis import HealthCheck, settings

import pyg_cqa as cqa

os.environ.setdefault("MPLBACKEND", "Agg")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("PYG_CQA_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nPYG_CQA_NO_SKIPS is set, and tests were skipped", red=True)
        session.exitcode = session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def world():
    return cqa.datasets.generate_world(120)


@pytest.fixture(scope="session")
def fitted(world):
    """One small reasoner of each method, fitted when first asked for. Do not change them."""
    from tests.models import small_recipe

    reasoners = {}

    def get(method):
        if method not in reasoners:
            with warnings.catch_warnings(action="error", category=cqa.CQAWarning):
                recipe = small_recipe(world, method)
                reasoners[method] = cqa.fit(world, method, preset=recipe, device="cpu")
        return reasoners[method]

    return get
