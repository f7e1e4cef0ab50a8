"""An int8 ONNX graph for a BERT encoder, written straight from its weights.

This needs neither torch nor a published ONNX file, and runs faster than an exported graph: it
takes one unpadded text, so it has no masks, and it uses the quickest kernel for each step.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Weights = Mapping[str, NDArray[Any]]

_MICROSOFT = "com.microsoft"
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Seven-bit weights cannot overflow.
_WEIGHT_LIMIT = 63


def is_plain_bert(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") == "bert"
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and "auto_map" not in config
    )


def build_bert(config: Mapping[str, Any], weights: Weights) -> onnx.ModelProto:
    """input_ids (1, t) -> token vectors (1, t, d)."""
    graph = _Graph(weights, config.get("layer_norm_eps", 1e-12))
    hidden = graph.embeddings("input_ids")
    for layer in range(config["num_hidden_layers"]):
        at = f"encoder.layer.{layer}"
        attended = graph.attention(hidden, f"{at}.attention.self", config["num_attention_heads"])
        projected = graph.dense(attended, f"{at}.attention.output.dense")
        hidden = graph.add_and_normalise(projected, hidden, f"{at}.attention.output.LayerNorm")
        expanded = graph.node("Gelu", graph.dense(hidden, f"{at}.intermediate.dense"), ms=True)
        reduced = graph.dense(expanded, f"{at}.output.dense")
        hidden = graph.add_and_normalise(reduced, hidden, f"{at}.output.LayerNorm")
    return graph.finish("input_ids", hidden, config["hidden_size"])


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: Weights, epsilon: float) -> None:
        self._weights = {_modern_name(name): value for name, value in weights.items()}
        self._epsilon = epsilon
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def embeddings(self, ids: str) -> str:
        # The word table is most of the model's size, and loses nothing in half precision.
        table = self._constant(self._weight("embeddings.word_embeddings.weight").astype(np.float16))
        words = self.node("Cast", self.node("Gather", table, ids), to=TensorProto.FLOAT)
        first_segment = self._weight("embeddings.token_type_embeddings.weight")[0]
        positions = self._weight("embeddings.position_embeddings.weight") + first_segment
        length = self.node("Shape", ids, start=1)
        used = self.node("Slice", self._constant(positions), self._constant(np.array([0])), length)
        return self.add_and_normalise(words, used, "embeddings.LayerNorm")

    def attention(self, hidden: str, name: str, heads: int) -> str:
        weights, scales, bias = self._quantised(f"{name}.query", f"{name}.key", f"{name}.value")
        values, scale, zero = (f"{hidden}.{part}" for part in ("values", "scale", "zero"))
        self._nodes.append(
            helper.make_node("DynamicQuantizeLinear", [hidden], [values, scale, zero])
        )
        inputs = values, weights, bias, scale, scales, "", zero
        return self.node("QAttention", *inputs, ms=True, num_heads=heads)

    def dense(self, hidden: str, name: str) -> str:
        weights, scales, bias = self._quantised(name)
        return self.node("DynamicQuantizeMatMul", hidden, weights, scales, "", bias, ms=True)

    def add_and_normalise(self, hidden: str, residual: str, name: str) -> str:
        gain, bias = (self._constant(self._weight(f"{name}.{p}")) for p in ("weight", "bias"))
        total = self.node("Add", hidden, residual)
        return self.node("LayerNormalization", total, gain, bias, epsilon=self._epsilon)

    def node(self, operator: str, *inputs: str, ms: bool = False, **attributes: Any) -> str:
        output = f"{operator}{len(self._nodes)}"
        domain = _MICROSOFT if ms else None
        self._nodes.append(
            helper.make_node(operator, inputs, [output], domain=domain, **attributes)
        )
        return output

    def finish(self, ids: str, output: str, dimensions: int) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            "bert",
            [helper.make_tensor_value_info(ids, TensorProto.INT64, [1, "tokens"])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, "tokens", dimensions])],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def _quantised(self, *layers: str) -> tuple[str, str, str]:
        """Dense layers side by side: int8 weights, a scale for each output, and the bias."""
        weights = np.concatenate([self._weight(f"{layer}.weight") for layer in layers])
        bias = np.concatenate([self._weight(f"{layer}.bias") for layer in layers])
        scales = np.maximum(np.abs(weights).max(axis=1), np.float32(1e-12)) / _WEIGHT_LIMIT
        rounded = np.round(weights.T / scales).astype(np.int8)
        return self._constant(rounded), self._constant(scales), self._constant(bias)

    def _weight(self, name: str) -> NDArray[np.float32]:
        return self._weights[name].astype(np.float32)

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name


def _modern_name(name: str) -> str:
    """Checkpoints with a task head add a prefix, and the first ones used TensorFlow's names."""
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
