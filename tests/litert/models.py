"""Files with what a converter seldom writes: many signatures, control flow, custom ops."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pytest_edgeconform.backends.litert.author import Author


def sign(author, key, inputs, outputs):
    """Give the current graph a signature, sorted by name as converters write it."""
    ins, outs = (
        [schema.TensorMapT(*entry) for entry in sorted(side.items())] for side in (inputs, outputs)
    )
    index = author.model.subgraphs.index(author.graph)
    author.graph.outputs = list(outputs.values())
    author.model.signatureDefs = [
        *(author.model.signatureDefs or ()),
        schema.SignatureDefT(ins, outs, key, index),
    ]


def next_graph(author):
    author.graph = schema.SubGraphT([], [], [], [])
    author.model.subgraphs.append(author.graph)


def binary(author, op, left, right, dtype="float32"):
    result = author.tensor(author.graph.tensors[left].shape, dtype)
    options = {"ADD": schema.AddOptionsT, "SUB": schema.SubOptionsT, "MUL": schema.MulOptionsT}
    author.op(op, [left, right], [result], options[op]() if op in options else None)
    return result


def two_signatures():
    """``weigh`` sums 12 inputs, each times its position. ``split`` gives a - b and a * b."""
    author = Author()
    inputs = {f"args_{position}": author.input([1, 4]) for position in range(12)}
    total = inputs["args_0"]
    for position, index in list(enumerate(inputs.values()))[1:]:
        weighed = binary(author, "MUL", index, author.constant(np.array(position, np.float32)))
        total = binary(author, "ADD", total, weighed)
    sign(author, "weigh", inputs, {"output_0": total})
    next_graph(author)
    z, a = author.input([1, 4]), author.input([1, 4])
    outputs = {"less": binary(author, "SUB", z, a), "factor": binary(author, "MUL", z, a)}
    sign(author, "split", {"z": z, "a": a}, outputs)
    return author.finish(author.graph.outputs)


def loop(body=2):
    """Doubles a number until it reaches 100."""
    author = Author()
    options = schema.WhileOptionsT(condSubgraphIndex=1, bodySubgraphIndex=body)
    author.op("WHILE", [author.input([1])], [author.tensor([1])], options)
    author.graph.outputs = [1]
    next_graph(author)
    bound = author.constant(np.array([100], np.float32))
    author.graph.outputs = [binary(author, "LESS", author.input([1]), bound, "bool")]
    next_graph(author)
    value = author.input([1])
    return author.finish([binary(author, "ADD", value, value)])


def one_op(op="TANH", **code):
    """``code`` replaces fields of the op's entry in the table of op codes."""
    author = Author()
    author.op(op, [author.input([1, 4])], [author.tensor([1, 4])])
    vars(author.model.operatorCodes[0]).update(code)
    return author.finish([1])


def edited(content, edit):
    author = Author()
    author.model = schema.ModelT.InitFromPackedBuf(content)
    author.graph = author.model.subgraphs[0]
    edit(author.model)
    return author.finish(author.graph.outputs)
