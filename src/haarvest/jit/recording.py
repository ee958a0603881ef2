"""The child process that translates entry points to LLVM IR for no particular target.

Numba optimizes each function for the host as soon as it is lowered, and `LANE_COUNT` is a constant of the process.
So this process replaces Numba's back end with one that only records the IR, and can run no kernel afterwards.
"""

import ctypes
import functools
import importlib
import pickle
import sys
from pathlib import Path

from llvmlite import ir
from numba.core import caching, cgutils, codegen, registry, types
from numba.core.typing.ctypes_utils import from_ctypes

from haarvest.jit import simd
from haarvest.jit.cache import KernelCache
from haarvest.jit.instructions import DeferredInstructions, Value
from haarvest.jit.lowering import EntryPoint, PortableCode


def _record_modules() -> list[Value]:
    """Return the list to which Numba will append every IR module, instead of compiling it."""
    modules: list[Value] = []
    registry.cpu_target.target_context.refresh()  # Compiles Numba's own runtime.
    codegen.CPUCodeLibrary.add_ir_module = lambda _library, module: modules.append(module)
    codegen.CPUCodeLibrary.finalize = lambda library: setattr(library, "_finalized", True)
    codegen.JITCPUCodegen.set_env = lambda *_: None
    for name in ("load_overload", "save_overload"):
        setattr(KernelCache, name, getattr(caching.NullCache, name))
    return modules


def _create_wrapper(entry: EntryPoint) -> Value:
    """Lower an entry point, and return a module that defines its name as a C function."""
    pointer = types.CPointer(types.uint8)
    parameters = (pointer if parameter is ctypes.c_void_p else from_ctypes(parameter) for parameter in entry.parameters)
    signature = from_ctypes(entry.result)(*parameters)
    dispatcher = getattr(importlib.import_module(entry.module), entry.name)
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature.args]
    context, module = result.target_context, ir.Module(entry.name)
    return_type, *argument_types = map(context.get_value_type, (signature.return_type, *signature.args))
    wrapper = ir.Function(module, ir.FunctionType(return_type, argument_types), entry.name)
    builder, callee = ir.IRBuilder(wrapper.append_basic_block()), context.declare_function(module, result.fndesc)
    returned = result.signature.return_type  # It is wider if another entry point has called this one.
    status, value = context.call_conv.call_function(builder, callee, returned, signature.args, wrapper.args)
    with builder.if_then(status.is_error, likely=False):  # An entry point must not raise.
        builder.call(module.declare_intrinsic("llvm.trap", fnty=ir.FunctionType(ir.VoidType(), [])), [])
    builder.ret(context.cast(builder, value, returned, signature.return_type))
    return module


def record_code(entries: list[EntryPoint], register_bytes: int) -> PortableCode:
    """Lower `entries` for the targets whose vector registers have `register_bytes`."""
    declarations: dict[str, tuple[str, Value]] = {}
    simd.replace_instructions(functools.partial(DeferredInstructions, declarations=declarations), register_bytes)
    modules = _record_modules()
    for entry in entries:
        modules.append(_create_wrapper(entry))
    for module in modules:
        module.triple = module.data_layout = ""
    return PortableCode([cgutils.normalize_ir_text(str(module)) for module in modules], declarations)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(record_code(*pickle.load(sys.stdin.buffer))))
