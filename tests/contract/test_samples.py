"""Every built-in sample goes through the checker that users get."""

import pytest

from gradops.kit.operator import DECLARED
from gradops.testing import check_operator
from gradops.testing.samples import family_cases

SAMPLES = {
    sample.name: (operator, sample) for operator in DECLARED for sample in family_cases(operator, "SAMPLES")
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(on, name):
    operator, sample = SAMPLES[name]
    if sample.large:
        on.skip_if_interpreted()
        if on.backend == "reference":
            pytest.skip("the kernels are compared with it")
    backend = "interpreter" if on.interpreted else on.backend
    report = check_operator(operator, only=f"{backend}/{name}/*")
    assert report.passed
    assert list(report.skipped) == [f"interpreter/{name}/bfloat16"] * on.interpreted
    without_kernels = {note.split()[0] for note in report.notes if "kernel" in note}
    assert without_kernels <= {"dtw_alignment_gradient"}
