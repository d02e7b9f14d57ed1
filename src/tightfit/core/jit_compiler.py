"""A quicker compiler. It overrides private methods, which is why Numba has an upper bound."""

import gc
from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags


class LeanCompiler(Compiler):
    """Numba's compiler, less the work whose result is never used."""

    def compile_extra(self, func: Any) -> Any:
        state = self.state
        state.flags = _Flags(state.flags)
        state.library = _library_for(state.flags)(state.targetctx.codegen(), func.__qualname__)
        state.library.enable_object_caching()
        # Compiling makes millions of objects that stay in use until it ends.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


class _Flags(Flags):
    """Numba reads all its flags several times for each operator that it gives a type."""

    def values(self) -> dict[str, Any]:
        return {**_DEFAULT_FLAGS, **self._values}


_DEFAULT_FLAGS = Flags().values()


class _KernelCode(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        """Numba also sets up a pipeline for each function that is only declared."""
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _SubroutineCode(_KernelCode):
    """Every caller gets a copy in LLVM's terms, so a subroutine needs no machine code itself."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
        # Numba still writes the address of each function's environment to a variable.
        variables = self._codegen._create_empty_module(self.name)
        for variable in self._get_module_for_linking().global_variables:
            if variable.name.startswith("_ZN08NumbaEnv"):
                slot = ir.GlobalVariable(variables, ir.IntType(8).as_pointer(), variable.name)
                slot.linkage, slot.initializer = "common", slot.value_type(None)
        self._final_module = binding.parse_assembly(str(variables))
        super()._finalize_final_module()


class _StrictSubroutineCode(_SubroutineCode):
    def _optimize_final_module(self) -> None:
        """Left to the calling kernel. In strict arithmetic that cannot change a result."""


def _library_for(flags: Any) -> type[_KernelCode]:
    if not flags.no_cpython_wrapper:
        return _KernelCode
    return _SubroutineCode if flags.fastmath else _StrictSubroutineCode
