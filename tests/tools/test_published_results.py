"""The published tables are those of the committed results."""

import runpy

import pytest
from support import ROOT

from gradops.testing.samples import declared_cases

PUBLISH = runpy.run_path(ROOT / "benchmarks" / "publish.py")


@pytest.mark.parametrize("page", PUBLISH["PAGES"], ids=lambda page: page.name)
def test_the_tables_are_up_to_date(page):
    text = page.read_text(encoding="utf-8")
    assert "<!-- end -->" in text
    assert PUBLISH["filled"](text) == text


@pytest.mark.parametrize(("run", "device"), [("gpu", "cuda"), ("cpu", "cpu")])
def test_every_result_is_of_a_benchmark_that_still_exists(run, device):
    declared = {(each.name, each.case) for each in declared_cases("BENCHMARKS") if device in each.devices}
    assert {(each.name, each.case) for each in PUBLISH["Run"](run).results} <= declared
