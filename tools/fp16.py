"""Measures how near an example model gets to its floor in fp16, for docs/fp16.md.

Usage: python -m tools.fp16 [--run] detr whisper

Each recipe gets the rewrites that the simulation chooses, and is simulated again with them.
With --run, its file is also run once on litert-gpu.
"""

import sys
from importlib import import_module
from pathlib import Path

from pytest_edgeconform import Build, backends
from pytest_edgeconform.checks.distance import worst
from pytest_edgeconform.diagnosis.fp16.ranking import Ranking
from pytest_edgeconform.port.script import spelled
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites.graph.fp16.choice import fp16_cures
from pytest_edgeconform.rewrites.graph.library import in_order


def measure(model: str, run: bool) -> None:
    variant = Variant(import_module(f"test_{model}").recipe, backends.get("litert-gpu"))
    (name,) = variant.programs
    with Build(variant) as build:
        sample = build.upstream.example(name)
        inputs = list(build.upstream.inputs(name, sample).values())
        floor = Ranking(build.modules.exported(name), inputs).floor
        added = [cure.rewrite for cure in fp16_cures(build.modules.staged(name).final, inputs)]
        print(f"{model}: floor {floor:.1e}, adding {', '.join(map(spelled, added))}", flush=True)
        with build.with_rewrites(in_order([*variant.rewrites, *added])) as cured:
            after = Ranking(cured.modules.exported(name), inputs)
            print(f"  simulated: error {after.error:.1e}, floor {after.floor:.1e}", flush=True)
            if not run:
                return
            obtained = cured.runs.shipped(name, sample, "fp16")
            for output, expected in build.upstream.expected(name, sample).items():
                print(f"  {output}: error {worst([obtained[output]], [expected]):.1e}", flush=True)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "models"))
    for model in sys.argv[1:]:
        if model != "--run":
            measure(model, "--run" in sys.argv)
