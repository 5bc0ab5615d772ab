"""A substitute for executor_runner, with its flags and files. It knows two programs.

With two inputs it computes the known-answer program, and with one it doubles. The variable
FAULT makes it fail in one of the ways of the real one. With IGNORE_OPTIONS set it takes a malformed
WebGPU option, as a Vulkan build does.
"""

import argparse
import json
import os
import signal
import sys
from array import array
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("model_path", "method_name", "inputs", "output_file", "data_path"):
    parser.add_argument(f"--{flag}", default="")
flags = parser.parse_args()
with Path(sys.argv[0]).with_name("calls").open("a") as calls:
    print(json.dumps(vars(flags)), file=calls)

if "bad_option" in flags.model_path and not os.environ.get("IGNORE_OPTIONS"):
    sys.exit(1)
fault = os.environ.get("FAULT")
if fault != "garbage" and "known_answer" in flags.model_path:
    fault = None
if fault == "refusal":
    sys.exit("I 00:00 executorch:runner.cpp:1] Model loaded\nWebGPU graph build failed: no such op")
if fault == "hang":
    signal.pause()
if fault == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
if not flags.inputs:
    sys.exit()
if fault == "device":
    print("WebGPU device error (type 2): Binding size is larger than the limit", file=sys.stderr)

a, *others = (array("f", Path(name).read_bytes()) for name in flags.inputs.split(","))
result = [2 * value for value in a]
for b in others:
    products = (sum(a[i // 4 * 4 + k] * b[4 * k + i % 4] for k in range(4)) for i in range(16))
    result = [max(product, 0) - value for product, value in zip(products, a, strict=True)]
result = {"garbage": [0.0] * len(result), "short": result[1:]}.get(fault, result)
Path(f"{flags.output_file}-0.bin").write_bytes(array("f", result).tobytes())
