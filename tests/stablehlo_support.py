"""jaxlib parses, verifies, compiles and runs the StableHLO that litesmith writes."""

from pathlib import Path

import jax
import numpy as np
from jax.extend import backend
from jax.interpreters import mlir
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

jax.config.update("jax_num_cpu_devices", 2)
stablehlo.register_stablehlo_passes()


class Compiled:
    """Takes and gives arrays by name, and keeps the state between calls."""

    def __init__(self, path):
        self.context, contents = mlir.make_ir_context(), Path(path).read_bytes()
        if not contents.startswith(b"ML\xefR"):
            # The context cannot parse quantized types until bytecode has loaded their dialect.
            contents = stablehlo.serialize_portable_artifact_str(contents.decode(), "1.0.0")
        self.bytecode, self.executables, self.state = contents, {}, {}
        self.module = stablehlo.deserialize_portable_artifact(self.context, contents)
        assert self.module.operation.verify()
        self.functions = {function.name.value: function for function in self.module.body}
        if "initial_state" in self.functions:
            self("initial_state")

    def text(self):
        return self.module.operation.get_asm(large_elements_limit=16, enable_debug_info=True)

    def edges(self, function, side):
        """The name of each argument or result, and whether it is state."""
        key, listed = {"arg": "jax.arg_info", "res": "jax.result_info"}[side], f"{side}_attrs"
        attributes = self.functions[function].attributes
        edges = attributes[listed] if listed in attributes else []  # noqa: SIM401
        return [(edge[key].value, "tf.resource_name" in edge) for edge in edges]

    def compile(self, function="main", shapes=(), replicas=1):
        """Makes open sizes those of `shapes`, and turns quantized types into integers."""
        module = stablehlo.deserialize_portable_artifact(self.context, self.bytecode)
        with self.context, ir.Location.unknown():
            if function != "main":
                table = ir.SymbolTable(module.operation)
                for old, new in [("main", "former_main"), (function, "main")]:
                    ir.SymbolTable.replace_all_symbol_uses(old, new, module.operation)
                    ir.SymbolTable.set_symbol_name(table[old], new)
            for other in module.body:
                if other.name.value != "main":
                    ir.SymbolTable.set_visibility(other, "private")
            passes, types = ["symbol-dce"], self.functions[function].type.inputs
            if not all(ty.has_static_shape for ty in types):
                [main] = [each for each in module.body if each.name.value == "main"]
                for argument, shape in zip(main.arguments, shapes, strict=True):
                    argument.set_type(ir.RankedTensorType.get(shape, argument.type.element_type))
                fixed = ir.FunctionType.get(main.arguments.types, main.type.results)
                main.attributes["function_type"] = ir.TypeAttr.get(fixed)
                passes += ["stablehlo-refine-shapes", "func.func(stablehlo-canonicalize-dynamism)"]
            passes += ["func.func(stablehlo-legalize-quant-to-math)"] * ("!quant" in self.text())
            PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
        options = _jax.CompileOptions()
        options.num_replicas = replicas
        devices = _jax.DeviceList(tuple(jax.devices()[:replicas]))
        return backend.get_backend().compile_and_load(
            mlir.module_to_bytecode(module), devices, options
        )

    def __call__(self, function="main", /, **inputs):
        sources = [inputs, self.state]
        arrays = [jax.device_put(sources[kept][name]) for name, kept in self.edges(function, "arg")]
        key = (function, tuple(array.shape for array in arrays))
        if key not in self.executables:
            self.executables[key] = self.compile(*key)
        outputs = {}
        results = self.executables[key].execute(arrays)
        for (name, kept), result in zip(self.edges(function, "res"), results, strict=True):
            [outputs, self.state][kept][name] = result if kept else np.asarray(result)
        return outputs
