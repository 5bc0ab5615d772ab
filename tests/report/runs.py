"""Runs to report on."""

from pytest_edgeconform.checks.findings import Finding, Kind, Level, Measurement, Result
from pytest_edgeconform.report.run import Outcome, Record, Run

BACKENDS = {
    "webgpu": ("pte", Level.REFERENCE, "reference executor"),
    "xnnpack": ("pte", Level.RUNTIME, "ExecuTorch 1.5.1"),
    "litert-gpu": ("tflite", Level.RUNTIME, "llvmpipe"),
    "onnx": ("onnx", Level.RUNTIME, "ONNX Runtime, CPU"),
    "qnn": ("pte", Level.DEVICE, "a phone"),
}
HOSTILE = (
    "<img src=x>|</td></pre><script>1</script> ``` `a` [b](c) \\| &amp; \"' www.example.invalid"
    "\x1b[2J\r\n# d\u202e\udc80"
)
NO_BIAS = Finding(
    Kind.WRONG,
    "webgpu.layer-norm-bias",
    "aten.native_layer_norm has a weight and no bias",
    "give it a zero bias",
    where=("blocks.3.norm1 (model.py:88)",),
)


def error(value, limit=1e-4):
    return Measurement("y", "error", value, limit, passed=value <= limit, against="upstream")


def record(check, subject="net.pte", backend="webgpu", outcome=None, **fields):
    result = Result(check, subject, backend, **fields)
    if not all(measured.passed for measured in result.measurements):
        result.findings.append(Finding(Kind.MISMATCH, "compare.values", "y is off"))
    outcome = outcome or (Outcome.PASSED if result.passed else Outcome.FAILED)
    return Record(result, outcome, f"test_net.py::test_{check}")


def variant(backend="webgpu", **changes):
    fold = {"name": "fold", "reason": "MUL broadcasts wrongly", "claim": "exact", "budget": []}
    budget = [{"metric": "sqnr", "limit": 40}]
    tanh = {"name": "tanh_gelu", "reason": "there is no erf", "claim": "lossy", "budget": budget}
    return {
        "suite": "seg",
        "backend": backend,
        "variant": "default",
        "caveats": [],
        "recorded": True,
        "parameters": {"size": 512},
        "notes": {"preprocessing": "RGB in [0, 1]"},
        "rewrites": [rewrite | {"programs": ["encoder"]} for rewrite in (fold, tanh)],
    } | changes


def suite_run(backends=BACKENDS):
    """Two programs with twelve checks each, all passing."""
    run = Run(variants=[variant(backend) for backend in backends])
    for backend in backends:
        suffix, level, adapter = BACKENDS[backend]
        for program in ("encoder", "decoder"):
            where = f"seg/{program}.{suffix}", backend
            ran = {"level": level, "adapter": adapter}
            for check in ("contract", "coverage", "rules"):
                run.records.append(record(check, *where, level=Level.STATIC))
            for check in ("load", "repeat", "reproducible"):
                run.records.append(record(check, *where, **ran))
            for check in ("rewrite", "upstream", "exported", "shipped", "pipeline", "golden"):
                how, limit = (
                    (ran, 1e-4) if check in ("shipped", "pipeline", "golden") else ({}, 2e-5)
                )
                for case, value in (("cat", 1.25e-6), ("truck", 3.5e-6)):
                    measured = [error(value, limit)]
                    run.records.append(
                        record(check, *where, case=case, measurements=measured, **how)
                    )
        run.records.append(record("manifest", "seg", backend))
    return run


def gate_run(files=200):
    run = Run()
    for number in range(files):
        path = f"models/m{number}.pte"
        run.records += [record(check, path, level=Level.STATIC) for check in ("contract", "rules")]
        measured = [error(number * 1e-7)]
        run.records.append(record("golden", path, level=Level.RUNTIME, measurements=measured))
    return run


def hostile_run(name=HOSTILE):
    """``name`` wherever a name can be."""
    fields = {"level": Level.STATIC, "adapter": name, "case": name, "notes": [name]}
    measured = [Measurement(name, name, 0.5, 1.0, against=name)]
    details = {"ops": {name: 2}, "cpu_ops": {name: 1}, "delegates": [name]}
    # A message has lines of its own, so a name there is also broken where it has a line break.
    finding = Finding(Kind.WRONG, name, "wrong", name, where=(name,))
    passed = record(name, name, name, measurements=measured, details=details, **fields)
    failed = record("rules", name, name, findings=[finding], **fields)
    rewrite = {"name": name, "reason": name, "claim": "exact", "budget": [], "programs": [name]}
    stated = {"caveats": [name], "parameters": {name: [name]}, "notes": {name: name}}
    declared = variant(name, suite=name, variant=name, rewrites=[rewrite], **stated)
    return Run([passed, Record(failed.result, failed.outcome, name)], [declared], [name])
