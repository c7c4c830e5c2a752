"""Every private name of torch that gradops uses.

A torch that lacks one still imports: the name lands in `MISSING`, and operators take the public route.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

MISSING: list[str] = []

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _find(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        MISSING.append(f"torch.{path}")
        return None


SingleLevelFunction = _find("autograd.function._SingleLevelFunction")
allow_single_level_function = _find("_functorch.utils.enable_single_level_autograd_function")
set_forward_grad_enabled = _find("autograd.forward_ad._set_fwd_grad_enabled")
below_autograd = _find("_C._AutoDispatchBelowAutograd")
_transforms_active = _find("_C._are_functorch_transforms_active")
_transforms = _find("_C._functorch.get_interpreter_stack")
_dispatch_modes = _find("_C._len_torch_dispatch_stack")
_is_jit_tracing = _find("_C._is_tracing")
is_jit_tracing = _is_jit_tracing or torch.jit.is_tracing  # the public one takes three times as long
_is_subclass_like = _find("_C._dispatch_isTensorSubclassLike")
_is_zero_tensor = _find("Tensor._is_zerotensor")
_find("autograd.forward_ad._current_level")
_active_fake_mode = _find("_guards.active_fake_mode")
_assert_async = _find("_assert_async")
_find("Tensor._version")
DispatchMode = _find("utils._python_dispatch.TorchDispatchMode")
_excluding = _find("_C._SetExcludeDispatchKeyGuard")
_decompositions = _find("_decomp.decomposition_table")
_check = _find("_check")
_register_pytree_node = _find("utils._pytree.register_pytree_node")
_attribute_key = _find("utils._pytree.GetAttrKey")


class QuietDispatchMode(DispatchMode or object):  # type: ignore[misc]
    """For code that the compiler never sees. Hiding it from the compiler would import that, in seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """Torch's own definition of an operation by simpler ones."""
    return _decompositions.get(op)


def library() -> ctypes.CDLL:
    """Finds the C functions of the libraries that torch has loaded."""
    return ctypes.CDLL("torch_cpu.dll" if os.name == "nt" else torch._C.__file__)


def is_plain_eager() -> bool:
    """Whether no transform, tracer or mode needs to see the next operator."""
    return not (
        MISSING
        or _transforms_active()
        or _dispatch_modes()
        or forward_ad._current_level >= 0
        or _is_jit_tracing()
    )


def asked_while_tracing(function: _Function) -> _Function:
    """Dynamo calls it rather than tracing it. `assume_constant_result` would import the whole compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@asked_while_tracing
def is_differentiating() -> bool:
    """Whether forward mode is on, or any of torch.func but vmap. Without the means to tell, it may be."""
    if MISSING or forward_ad._current_level >= 0:
        return True
    return any(each.key().name != "Vmap" for each in _transforms() or ())


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0 or any(each.key().name == "Jvp" for each in _transforms() or ())


def is_transforming() -> bool:
    """Whether any of torch.func is at work. Without the means to tell, it may be."""
    return bool(MISSING) or _transforms_active()


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Lets a kernel use autograd, which the dispatcher has turned off on the way to it."""
    keys = torch._C.DispatchKey
    with torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as stack:
        for key in keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView:
            stack.enter_context(_excluding(key, False))
        yield


def is_plain_tensor(tensor: torch.Tensor) -> bool:
    """Whether the tensor's memory holds its values: no wrapper, meta tensor or lazy view."""
    return not (_is_subclass_like(tensor) or tensor.is_neg() or tensor.is_conj() or _is_zero_tensor(tensor))


def direct_apply(function: Any) -> Any:
    """An autograd function's `apply`, less the Python that only torch.func needs."""
    return function.apply if MISSING else super(torch.autograd.Function, function).apply


def is_tracing_with_fakes() -> bool:
    """As torch.compile does. Without the means to tell, it may be."""
    return _active_fake_mode is None or _active_fake_mode() is not None


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Without waiting for the GPU, where torch has the means."""
    if _assert_async:
        _assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def assume_while_compiling(condition: bool) -> None:
    """About sizes that may follow from values, on which no graph can branch. It is checked on each run."""
    if _check and torch.compiler.is_compiling():
        _check(condition)


def register_container(kind: type, name: str, attributes: Sequence[str], rebuild: Callable[..., Any]) -> None:
    """Lets torch.export and torch.func see the tensors in these attributes of a class."""
    if _register_pytree_node and _attribute_key:
        _register_pytree_node(
            kind,
            lambda whole: ([getattr(whole, each) for each in attributes], None),
            lambda parts, _: rebuild(*parts),
            serialized_type_name=name,
            flatten_with_keys_fn=lambda whole: (
                [(_attribute_key(each), getattr(whole, each)) for each in attributes],
                None,
            ),
        )


def extend_compile_cache_key(digests: dict[str, str]) -> None:
    """For the graphs that this thread compiles from here on."""
    from torch._inductor import config  # it takes seconds, unless the compiler is loaded already

    if not hasattr(config, "unsafe_marked_cacheable_functions"):
        torch.compiler.config.force_disable_caches = True
        return
    # A new dict, since the config does not notice a change in place. Its order counts too.
    merged = config.unsafe_marked_cacheable_functions | digests
    config.unsafe_marked_cacheable_functions = dict(sorted(merged.items()))


def version_counter(tensor: torch.Tensor) -> Any:
    """An alias of a plain tensor or a DTensor that shares its count of changes but keeps no memory alive."""
    alias = tensor.detach()
    holder = getattr(alias, "_local_tensor", alias)
    holder.data = holder.new_empty(0)
    return alias


def version(tensor: torch.Tensor) -> int:
    return getattr(tensor, "_version", 0)
