"""Numba's compiler, changed for our own functions alone in how it links them."""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from gradops._core import threads

threads.LOCKS.append(global_compiler_lock)

# Were either renamed, overriding it would silently do nothing. So reading them first is the guard.
_OVERRIDDEN = JITCodeLibrary._optimize_final_module, JITCodeLibrary._get_module_for_linking


class _KernelLibrary(JITCodeLibrary):
    """Keeps its copies of helpers to itself.

    Only a number tells two closures' symbols apart, and Numba counts it from 1 in every process. Loaded from
    the cache, one could then run in place of the other: github.com/numba/numba/issues/10486.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        _relink(self._final_module, Linkage.linkonce_odr, Linkage.internal)


class _HelperLibrary(JITCodeLibrary):
    """Leaves optimising and machine code to the kernel, where Numba would do both at each level of calls."""

    def _optimize_final_module(self) -> None:
        _relink(self._final_module, Linkage.external, Linkage.linkonce_odr)
        self._for_kernels = self._final_module.clone()
        super()._optimize_final_module()  # which drops every function, now that none is exported

    def _get_module_for_linking(self) -> Any:
        return self._for_kernels


def _relink(module: Any, old: Linkage, new: Linkage) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage == old:
            function.linkage = new


class KernelCompiler(Compiler):
    library_class: Any = _KernelLibrary

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "gradops")
        self.state.library.enable_object_caching()


class HelperCompiler(KernelCompiler):
    library_class = _HelperLibrary
