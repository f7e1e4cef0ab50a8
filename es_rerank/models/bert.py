"""An int8 ONNX graph for a BERT or RoBERTa model, written straight from its weights.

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

_INPUTS = ("input_ids", "token_type_ids")
_BERT_HEAD = ("pooler.dense", "classifier")
_ROBERTA_HEAD = ("classifier.dense", "classifier.out_proj")
_MICROSOFT = "com.microsoft"
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Seven-bit weights cannot overflow.
_WEIGHT_LIMIT = 63


def is_plain_bert(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in ("bert", "roberta", "xlm-roberta")
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and "auto_map" not in config
    )


def build_bert(config: Mapping[str, Any], weights: Weights, classifier: bool) -> onnx.ModelProto:
    """Token ids and types (1, t) -> token vectors (1, t, d), or a classifier's logits (1, 1, c)."""
    graph = _Graph(weights, config.get("layer_norm_eps", 1e-12))
    is_bert, layers = config["model_type"] == "bert", config["num_hidden_layers"]
    hidden = graph.embeddings(first_position=0 if is_bert else config["pad_token_id"] + 1)
    for layer in range(layers):
        at = f"encoder.layer.{layer}"
        attention = f"{at}.attention.self", config["num_attention_heads"]
        if classifier and layer == layers - 1:
            # The head reads only the first token, so only that one need look at the others.
            everything, hidden = hidden, graph.first_token(hidden)
            attended = graph.attention_of(hidden, everything, *attention)
        else:
            attended = graph.attention(hidden, *attention)
        projected = graph.dense(attended, f"{at}.attention.output.dense")
        hidden = graph.add_and_normalise(projected, hidden, f"{at}.attention.output.LayerNorm")
        expanded = graph.node("Gelu", graph.dense(hidden, f"{at}.intermediate.dense"), ms=True)
        reduced = graph.dense(expanded, f"{at}.output.dense")
        hidden = graph.add_and_normalise(reduced, hidden, f"{at}.output.LayerNorm")
    if classifier:
        inner, outer = _BERT_HEAD if is_bert else _ROBERTA_HEAD
        hidden = graph.exact_dense(graph.node("Tanh", graph.exact_dense(hidden, inner)), outer)
    return graph.finish(hidden)


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: Weights, epsilon: float) -> None:
        self._weights = {_modern_name(name): value for name, value in weights.items()}
        self._epsilon = epsilon
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def embeddings(self, first_position: int) -> str:
        ids, types = _INPUTS
        # The word table is most of the model's size, and loses nothing in half precision.
        table = self._constant(self._weight("embeddings.word_embeddings.weight").astype(np.float16))
        words = self.node("Cast", self.node("Gather", table, ids), to=TensorProto.FLOAT)
        segments = self._constant(self._weight("embeddings.token_type_embeddings.weight"))
        words = self.node("Add", words, self.node("Gather", segments, types))
        positions = self._weight("embeddings.position_embeddings.weight")[first_position:]
        length = self.node("Shape", ids, start=1)
        used = self.node("Slice", self._constant(positions), self._constant(np.array([0])), length)
        return self.add_and_normalise(words, used, "embeddings.LayerNorm")

    def first_token(self, hidden: str) -> str:
        return self.node("Gather", hidden, self._constant(np.array([0])), axis=1)

    def attention(self, hidden: str, name: str, heads: int) -> str:
        weights, scales, bias = self._quantised(f"{name}.query", f"{name}.key", f"{name}.value")
        values, scale, zero = (f"{hidden}.{part}" for part in ("values", "scale", "zero"))
        self._nodes.append(
            helper.make_node("DynamicQuantizeLinear", [hidden], [values, scale, zero])
        )
        inputs = values, weights, bias, scale, scales, "", zero
        return self.node("QAttention", *inputs, ms=True, num_heads=heads)

    def attention_of(self, some: str, everything: str, name: str, heads: int) -> str:
        keys, values = (self.dense(everything, f"{name}.{part}") for part in ("key", "value"))
        queries = self.dense(some, f"{name}.query")
        return self.node("MultiHeadAttention", queries, keys, values, ms=True, num_heads=heads)

    def dense(self, hidden: str, name: str) -> str:
        weights, scales, bias = self._quantised(name)
        return self.node("DynamicQuantizeMatMul", hidden, weights, scales, "", bias, ms=True)

    def exact_dense(self, hidden: str, name: str) -> str:
        product = self.node("MatMul", hidden, self._constant(self._weight(f"{name}.weight").T))
        return self.node("Add", product, self._constant(self._weight(f"{name}.bias")))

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

    def finish(self, output: str) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            "bert",
            [helper.make_tensor_value_info(name, TensorProto.INT64, [1, "t"]) for name in _INPUTS],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, None, None])],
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
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")
