"""One file on one backend, with the checks that compare no numbers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.base import Backend, Dated, Detailed, Runner, Settings
from pytest_edgeconform.checks.contract import Spec, io_findings, method_findings
from pytest_edgeconform.checks.coverage import coverage_findings, coverage_notes, listed
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused, Result
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError, unknown
from pytest_edgeconform.formats.binding import misfit
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.graph import Graph, Model
from pytest_edgeconform.formats.limits import require_runnable
from pytest_edgeconform.formats.summary import placement

if TYPE_CHECKING:
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.formats.graph import Array


UNKNOWN_VERSION = "profile.unknown-version"


class Artifact:
    """A model file, loaded into its runtime on first use and kept there until ``close``."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        settings: Settings,
        policy: Policy,
        *,
        subject: str | None = None,
    ) -> None:
        if model.format != backend.format:
            raise UsageError(
                f"{model.path} is a .{model.format} file, "
                f"but {backend.name} runs .{backend.format} files"
            )
        self.model, self.backend, self.settings, self.policy = model, backend, settings, policy
        self.subject = subject or model.path.name
        self._runner: Runner | EdgeError | None = None
        #: The inputs and outputs of each method's first run since the file was loaded.
        self.first_runs: dict[str, tuple[list[Array], list[Array]]] = {}
        #: For the methods that have run on other inputs since, the first such inputs.
        self.other_inputs: dict[str, list[Array]] = {}

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.model.path)

    @property
    def runner(self) -> Runner:
        """Raises ``Unavailable`` or ``Refused``; a load that failed is not tried again."""
        if self._runner is None:
            try:
                require_runnable(self.model)
                self._runner = self.backend.open(self.model, self.settings, self.policy)
            except EdgeError as error:
                self._runner = error
        if isinstance(self._runner, EdgeError):
            raise self._runner
        return self._runner

    def close(self) -> None:
        runner, self._runner, self.first_runs = self._runner, None, {}
        self.other_inputs.clear()
        if runner is not None and not isinstance(runner, EdgeError):
            runner.close()

    def again(self, **settings: object) -> Artifact:
        """The same file, not yet loaded, with these of its settings changed."""
        changed = {**self.settings, **settings}
        return Artifact(self.model, self.backend, changed, self.policy, subject=self.subject)

    def graph(self, method: str | None = None) -> Graph:
        """The named method, or else the only one, or else ``forward``."""
        methods = self.model.methods
        if method is None and len(methods) == 1:
            return next(iter(methods.values()))
        if method is None and "forward" not in methods:
            raise UsageError(f"{self.subject} has the methods {list(methods)}; name one")
        if (name := method or "forward") not in methods:
            raise unknown("method", name, methods)
        return methods[name]

    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        """Run the file on inputs in call order, which must be just what it takes."""
        graph = self.graph(method)
        if len(inputs) != len(graph.inputs):
            raise UsageError(f"{self.subject} takes {len(graph.inputs)} inputs, got {len(inputs)}")
        for tensor, array in zip(graph.inputs, inputs, strict=True):
            if fault := misfit(array, tensor):
                raise UsageError(f"the input {tensor.name} given to {self.subject} {fault}")
        outputs = self.runner.run(inputs, graph.name)
        if graph.name not in self.first_runs:
            self.first_runs[graph.name] = [a.copy() for a in inputs], [a.copy() for a in outputs]
        elif graph.name not in self.other_inputs and not same_bits(
            inputs, self.first_runs[graph.name][0]
        ):
            self.other_inputs[graph.name] = [a.copy() for a in inputs]
        return outputs

    def check_contract(
        self,
        inputs: Sequence[Spec] | None,
        outputs: Sequence[Spec] | None,
        *,
        method: str | None = None,
        methods: Sequence[str] | None = None,
    ) -> Result:
        findings = method_findings(self.model, methods) if methods is not None else []
        return self.static_result(
            "contract", findings + io_findings(self.graph(method), inputs, outputs)
        )

    def check_coverage(self, *, cost: bool = False) -> Result:
        """The file against its policy. Its cost is counted for a budget, or if ``cost`` asks."""
        result = self.static_result("coverage", coverage_findings(self.model, self.policy))
        result.details = placement(self.model)
        result.notes += coverage_notes(self.model, self.policy)
        if cost or self.policy.budgets:
            from pytest_edgeconform.checks.budgets import budget_findings
            from pytest_edgeconform.formats.cost import costs_by_method

            costs = costs_by_method(self.model)
            result.findings += budget_findings(costs, self.policy)
            result.details["cost"] = {name: one.as_json() for name, one in costs.items()}
            result.details["budgets"] = self.policy.budgets
        return result

    def check_rules(
        self, *, static: bool = False, matched: Callable[[], bool] | None = None
    ) -> Result:
        """The file against the runtime's profile.

        Unless ``static``, the real runtime may settle what the profile only predicts; it is loaded
        only if there is something to settle. ``matched`` says whether its runs bear the file out.
        """
        profile = self.backend.load_profile(self.settings)
        if profile is None:
            return self.static_result("rules", [])
        findings = [f for f in profile.findings(self.model) if not self._allowed(f)]
        result = self.static_result("rules", findings)
        result.adapter = profile.title
        if isinstance(profile, Dated) and profile.unknown:
            return self._by_running(result, profile.unknown, static, matched)
        if static or not any(self._settled(finding, matched is not None) for finding in findings):
            return result
        settled = {f for f in findings if self._placed_otherwise(f)}
        if self._really_loads():
            right = matched is not None and matched()
            proven = [f for f in findings if f not in settled and self._settled(f, right)]
            result.notes += {f"settled by the real runtime: {f.message}": None for f in proven}
            settled.update(proven)
        result.findings = [f for f in findings if f not in settled]
        result.details["settled"] = sorted({finding.rule for finding in settled})
        return result

    def _by_running(
        self, result: Result, unknown: str, static: bool, matched: Callable[[], bool] | None
    ) -> Result:
        """For a version that no profile knows. ``result`` is what the nearest one predicts."""
        if static or not self._tried():
            message = f"no profile knows {unknown}, and its real runtime did not run the file"
            remedy = (
                "name the version that you ship with the setting version, or check without "
                "--static where that runtime can run (see edgeconform doctor)"
            )
            result.findings.append(Finding(Kind.UNVERIFIED, UNKNOWN_VERSION, message, remedy))
            return result
        result.notes.append(
            f"no profile knows {unknown}, so its real runtime decided, "
            "on the samples and on generated inputs"
        )
        right = bool(result.findings) and self._really_loads() and matched is not None and matched()
        # A policy is the user's choice, which no run can lift.
        settled = [
            f
            for f in result.findings
            if f.rule.endswith(".placement") or (right and f.kind is not Kind.POLICY)
        ]
        result.notes += {f"settled by the real runtime: {f.message}": None for f in settled}
        result.findings = [f for f in result.findings if f not in settled]
        result.details["settled"] = sorted({UNKNOWN_VERSION, *(f.rule for f in settled)})
        return result

    def _allowed(self, finding: Finding) -> bool:
        """Profiles know no policy, so they report every op that would be left to the CPU."""
        return finding.kind is Kind.FALLBACK and (
            self.policy.cpu_kernels or listed(finding.op, self.policy.allowed_cpu_ops)
        )

    def _tried(self) -> bool:
        """Whether the real runtime has taken the file or refused it."""
        try:
            return self.runner.level.strength >= Level.RUNTIME.strength
        except (Refused, Unavailable) as error:
            return isinstance(error, Refused)

    def _placed_otherwise(self, finding: Finding) -> bool:
        """Where each node runs is for ``check_load`` to say, whichever way it ends."""
        if finding.rule.endswith(".placement"):
            return self._tried()
        if finding.kind is not Kind.FALLBACK or not self._tried():
            return False
        # A runtime that lists the ops on the CPU has disproved the fallback of any other.
        on_cpu = self._runner.details.get("cpu_ops") if isinstance(self._runner, Detailed) else None
        return on_cpu is not None and finding.op not in on_cpu

    def _really_loads(self) -> bool:
        return self._tried() and not isinstance(self._runner, Refused) and not self.runner.findings

    def _settled(self, finding: Finding, right: bool) -> bool:
        """Whether a file that the real runtime loads is free of this finding.

        A rule about wrong numbers always stands, as one sample may not show the fault. So does a
        refusal by any profile but the default one, which describes some other runtime.
        """
        if finding.kind is Kind.WRONG:
            return False
        if finding.kind is Kind.UNVERIFIED:
            return right or self.backend.policy.cpu_kernels or finding.rule.endswith(".placement")
        same_runtime = self.settings.get("profile") == self.backend.settings().get("profile")
        return right and same_runtime

    def check_load(self) -> Result:
        result = self.dynamic_result("load")
        if result.passed:
            result.findings += self.runner.findings
            if isinstance(self.runner, Detailed):
                result.details = dict(self.runner.details)
                result.notes += result.details.pop("notes", ())
        return result

    def static_result(self, check: str, findings: list[Finding]) -> Result:
        return self._result(check, Level.STATIC, findings)

    def _result(self, check: str, level: Level | None, findings: list[Finding]) -> Result:
        version = self.settings.get("version") or ""
        return Result(check, self.subject, self.backend.name, level, findings, version=version)

    def dynamic_result(self, check: str) -> Result:
        """An empty result at the runner's level, or one that holds the runtime's refusal."""
        result = self._result(check, None, [])
        try:
            result.level, result.adapter = self.runner.level, self.runner.adapter
        except Refused as refusal:
            result.findings += refusal.findings
        return result


def named(arrays: Sequence[Array], names: Iterable[str]) -> Outputs:
    """Arrays under the names in order; any past the last name get their position."""
    labels = list(names)
    return {labels[i] if i < len(labels) else str(i): array for i, array in enumerate(arrays)}


def same_bits(one: Sequence[Array], other: Sequence[Array]) -> bool:
    return [*map(_bits, one)] == [*map(_bits, other)]


def _bits(array: Array) -> object:
    return array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()
