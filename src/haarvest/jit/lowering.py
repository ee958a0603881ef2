"""From target-independent IR to the machine code of one target."""

from collections.abc import Collection
from typing import NamedTuple

from llvmlite import binding, ir

from haarvest.jit.instructions import INSTRUCTION_SETS, Value
from haarvest.jit.targets import Target

_MATH_NAMES = (
    "atan2",
    "cos",
    "exp",
    "exp2",
    "hypot",
    "ldexp",
    "log",
    "log1p",
    "log2",
    "pow",
    "sin",
    "sqrt",
    "tan",
    "tanh",
)
C_LIBRARY_NAMES = {"memcmp", "memcpy", "memmove", "memset", *_MATH_NAMES, *(f"{name}f" for name in _MATH_NAMES)}
# Numba's own helpers count references to arrays. Those of an entry point are views of the caller's memory.
_REFERENCE_COUNTING = "define void @NRT_incref(ptr %p) { ret void } define void @NRT_decref(ptr %p) { ret void }"


class EntryPoint(NamedTuple):
    """The `subroutine` `name` in `module`, with the ctypes types of its C function. A pointer is one to uint8."""

    name: str
    module: str
    result: type
    parameters: tuple[type, ...]


class PortableCode(NamedTuple):
    """Unoptimized IR without a triple or a data layout, so that the target decides pointer sizes and alignments.

    Attributes:
        modules: The text of each module.
        declarations: For each undefined function, the method of `Instructions` that it stands for, and its type.
    """

    modules: list[str]
    declarations: dict[str, tuple[str, Value]]


def _define_operations(code: PortableCode, target: Target) -> str:
    module = ir.Module()
    module.triple = ""
    for name, (operation, function_type) in code.declarations.items():
        function = ir.Function(module, function_type, name)
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(getattr(INSTRUCTION_SETS[target.level](builder), operation)(*function.args))
    return f"{module}\n{_REFERENCE_COUNTING}"


def create_machine(target: Target) -> Value:
    """Return LLVM's code generator for `target`. Code for an operating system is position-independent."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    relocation = "static" if target.system == "none" else "pic"
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=3, reloc=relocation, codemodel="default"
    )


def optimize_code(code: PortableCode, names: Collection[str], target: Target, prefix: str = "") -> Value:
    """Return one optimized module, whose only global symbols are the entry points `names`, after `prefix`."""
    machine = create_machine(target)
    context, layout = binding.create_context(), f'target datalayout = "{machine.target_data}"'
    module, *others = (
        binding.parse_assembly(text.replace('target datalayout = ""', layout, 1), context)
        for text in (_define_operations(code, target), *code.modules)
    )
    for other in others:
        module.link_in(other)
    module.triple = target.triple
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in names:
            value.linkage = "internal"
    for name in names:
        module.get_function(name).name = prefix + name
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False  # As in Numba.
    pass_builder = binding.create_pass_builder(machine, options)
    pass_builder.getModulePassManager().run(module, pass_builder)
    module.verify()
    undefined = {value.name for value in (*module.functions, *module.global_variables) if value.is_declaration}
    if missing := sorted(name for name in undefined - C_LIBRARY_NAMES if not name.startswith("llvm.")):
        raise RuntimeError(f"the entry points need symbols outside the C standard library: {', '.join(missing)}")
    return module
