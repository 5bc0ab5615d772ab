"""A substitute for qnn_executor_runner, which runs what was pushed on the HTP emulator."""

import argparse
import os
from pathlib import Path

import numpy as np

from pytest_edgeconform.backends.executorch.bindings_host import Host
from pytest_edgeconform.backends.qnn import sdk
from pytest_edgeconform.formats import pte

parser = argparse.ArgumentParser()
for flag in ("model_path", "input_list_path", "output_folder_path", "method_index"):
    parser.add_argument(f"--{flag}", required=True)
flags = parser.parse_args()
assert os.environ["LD_LIBRARY_PATH"] == os.environ["ADSP_LIBRARY_PATH"] == "."
assert Path("libQnnHtpV75Skel.so").exists()
graph = list(pte.read(Path(flags.model_path)).methods.values())[int(flags.method_index)]
host = Host(list(map(str, sdk.find().libraries("htp"))), [])
host.load(flags.model_path, [], [graph.name])
for sample, line in enumerate(Path(flags.input_list_path).read_text().splitlines()):
    files = zip(line.split(" "), graph.inputs, strict=True)
    inputs = [np.fromfile(name, tensor.dtype).reshape(tensor.shape) for name, tensor in files]
    for position, output in enumerate(host.run(graph.name, inputs, [None] * len(inputs))):
        output.tofile(f"{flags.output_folder_path}/output_{sample}_{position}.raw")
