"""What users stored with release 0.1.0 still opens, and gives the results and gradients that it gave."""

import copy
import runpy
from pathlib import Path

import pytest
import torch

import gradops
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close

STORED = Path(__file__).with_name("stored")
WRITER = runpy.run_path(str(STORED / "write.py"))
EXPECTED = torch.load(STORED / "expected.pt")
INPUTS = EXPECTED["inputs"]

# SpearmanLoss keeps its stored strength, but follows `spearman`, whose unit for it has changed since.
SOFT_SPEARMAN = ["spearman", "kl spearman", "learned spearman"]


def assert_same(actual, expected):
    for place, (ours, stored) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (stored.shape, stored.dtype)
        tolerance = TOLERANCES[stored.dtype][place > 0]
        assert_close(f"gradient {place}" if place else "the result", ours, stored.double(), tolerance)


@pytest.fixture(scope="module", params=["reference", "numba"])
def program_outcomes(request):
    program = torch.export.load(STORED / "every_function.pt2").module()
    with gradops.backend(request.param):
        return WRITER["program_outcomes"](program, INPUTS.values())


@pytest.mark.parametrize("function", EXPECTED["functions"])
def test_a_saved_program_gives_its_results(function, program_outcomes):
    assert_same(program_outcomes[function], EXPECTED["functions"][function])


@pytest.mark.parametrize("text", EXPECTED["schemas"], ids=lambda text: text.partition("(")[0])
def test_a_primitive_still_takes_its_arguments(text):
    """Those of the backward passes too, which a saved training graph holds."""
    stored = torch._C.parse_schema(text)
    primitive = getattr(torch.ops.gradops, stored.name.removeprefix("gradops::")).default
    assert primitive._schema.is_backward_compatible_with(stored)


def test_a_saved_program_finds_a_users_operator_that_has_no_namespace():
    if WRITER["users_bytecode"]() != EXPECTED["user's bytecode"]:
        pytest.skip("its name holds a digest of Python 3.11's bytecode")
    WRITER["users_operator"]()
    program = torch.export.load(STORED / "users_operator.pt2")
    assert "gradops_users.stored_wave_" in program.graph_module.code
    outcomes = WRITER["program_outcomes"](program.module(), [INPUTS["x"]])
    assert_same(outcomes["stored_wave"], EXPECTED["user's"]["stored_wave"])


def unpickled(name):
    return torch.load(STORED / "modules.pt", weights_only=False)[name]


def from_its_state(name):
    kind, options, _ = WRITER["MODULES"][name]
    module = kind(**copy.deepcopy(options))
    for parameter in module.parameters():
        parameter.detach().fill_(7)  # so that only the state can put it right
    module.load_state_dict(torch.load(STORED / "states.pt")[name])
    return module


@pytest.mark.parametrize("load", [unpickled, from_its_state])
@pytest.mark.parametrize("name", WRITER["MODULES"])
def test_a_stored_module_is_the_one_that_its_options_make(name, load):
    kind, options, _ = WRITER["MODULES"][name]
    stored, new = load(name), kind(**options)
    assert repr(stored) == repr(new)
    assert_same(WRITER["module_outcome"](name, stored, INPUTS), WRITER["module_outcome"](name, new, INPUTS))


@pytest.mark.parametrize("load", [unpickled, from_its_state])
@pytest.mark.parametrize("name", [name for name in WRITER["MODULES"] if name not in SOFT_SPEARMAN])
def test_a_stored_module_gives_its_results(name, load):
    assert_same(WRITER["module_outcome"](name, load(name), INPUTS), EXPECTED["modules"][name])


@pytest.mark.parametrize("load", [unpickled, from_its_state])
@pytest.mark.parametrize("name", SOFT_SPEARMAN)
def test_a_stored_spearman_loss_gives_the_correlation_at_its_strength(name, load):
    _, options, own = WRITER["MODULES"][name]
    x, y, *mask = [INPUTS[each] for each in own]
    expected = 1 - gradops.spearman(x, y, mask=mask[0] if mask else None, **options).mean()
    torch.testing.assert_close(load(name)(x, y, *mask), expected)
