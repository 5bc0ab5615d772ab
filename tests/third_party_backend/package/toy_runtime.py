"""A backend from another package: ONNX files on onnx's own evaluator, with one rule."""

from pytest_edgeconform import Backend, Param
from pytest_edgeconform.checks.findings import Finding, Kind, Level

TOY = Backend(
    name="toy",
    format="onnx",
    package="toy-runtime",
    lower_extra="",
    run_extra="",
    lowerer=__name__,
    runner=f"{__name__}:Runner",
    profile=f"{__name__}:Profile",
    run_settings=(Param("fault", "none", "a fault to simulate", ("none", "bias", "drift")),),
)

TOOLCHAIN = ("torch", "onnxscript", "toy-runtime")


def preload(settings):
    import onnxscript  # noqa: F401


def lower(job):
    import torch

    names = {"input_names": job.input_names, "output_names": job.output_names}
    torch.onnx.export(job.program, **names, verbose=False).save(job.path)
    return {}


class Profile:
    title = "toy profile 1.0"

    def __init__(self, settings):
        pass

    def findings(self, model):
        wrong = Finding(Kind.WRONG, "toy.tanh", "Tanh saturates early", "use a sigmoid")
        return [wrong.at(node) for node in model.nodes() if node.op == "Tanh"]


class Runner:
    level, adapter, findings = Level.RUNTIME, "toy runtime 1.0", ()

    def __init__(self, model, settings, policy):
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(str(model.path))
        self.fault, self.runs = settings["fault"], 0

    def run(self, inputs, method):
        outputs = self.evaluator.run(
            None, dict(zip(self.evaluator.input_names, inputs, strict=True))
        )
        offset = {"none": 0, "bias": 0.01, "drift": 1e-6 * self.runs}[self.fault]
        self.runs += 1
        return [output + offset for output in outputs]

    def close(self):
        pass
