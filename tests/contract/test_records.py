"""Everything public has a record, and no record leaves anything out."""

import importlib
import pkgutil

from support.parameters import valid_arguments
from support.records import INFOS, for_each, for_every_function, parameters_of
from support.wrappers import WRAPPERS

import gradops
from gradops.testing.samples import declared_samples


def test_every_exported_function_has_a_record():
    members = [getattr(gradops, name) for name in gradops.__all__]
    functions = {each for each in members if getattr(each, "__module__", "").startswith("gradops.ops")}
    assert {info.function for info in INFOS.values()} == functions


def test_every_module_and_drop_in_has_a_record():
    drop_ins = pkgutil.iter_modules(gradops.compat.__path__, "gradops.compat.")
    modules = [gradops.nn, *[importlib.import_module(each.name) for each in drop_ins]]
    members = [getattr(module, name) for module in modules for name in module.__all__]
    assert {info.function.public for info in WRAPPERS} == {
        each if hasattr(each, "forward") else getattr(each, "apply", each) for each in members
    }


@for_each([*INFOS.values(), *WRAPPERS])
def test_the_full_sample_gives_every_parameter(info):
    """But a process group, which needs processes."""
    assert valid_arguments(info, "cpu").keys() == parameters_of(info).keys() - {"group"}
    assert info.traits.keys() <= parameters_of(info).keys()


@for_every_function
def test_a_record_has_refusals_shardings_and_distinct_samples(info):
    assert info.refusals, "the record must list some refusals"
    assert info.shardings, "the record must list some shardings"
    names = [sample.name for sample in declared_samples(info)]
    assert len(set(names)) == len(names)
