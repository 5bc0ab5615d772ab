"""The limits on each output, resolved from the precision, the user's terms and the references."""

from collections.abc import Collection, Sequence

from pytest_edgeconform.checks.compare import Comparison, Outputs, compare, dead_references, peaks
from pytest_edgeconform.checks.findings import Finding, Kind, Result
from pytest_edgeconform.checks.tolerance import limits_for
from pytest_edgeconform.conformance.scenario import Terms


class Limits:
    """How far each output may be from its reference.

    ``references`` are the expected outputs of every sample, which give each output its scale.
    ``halves`` names the outputs that the file computes in 16-bit floats whatever ``precision`` is.
    Raises ``UsageError`` for terms that loosen a limit with no reason, or give an output none.
    """

    def __init__(
        self,
        terms: Terms,
        precision: str,
        references: Sequence[Outputs],
        halves: Collection[str] = (),
    ) -> None:
        self.terms, self.precision = terms, terms.basis or precision
        self.scales, self._references = peaks(references), references
        self._computed_in = {} if terms.basis else dict.fromkeys(halves, "fp16")
        self._dead = dead_references(
            [{n: a for n, a in one.items() if n not in terms.uncompared} for one in references]
        )
        if references and not any(array.size for one in references for array in one.values()):
            message = "every output of the reference is empty, so a match proves nothing"
            self._dead.append(Finding(Kind.UNVERIFIED, "compare.dead-reference", message))
        for name, scale in self.scales.items():
            limits_for(terms.tolerances, name, self.precision, self._computed_in, peak=scale)

    def compare(self, obtained: Outputs, expected: Outputs, against: str) -> Comparison:
        return compare(
            obtained,
            expected,
            precision=self.precision,
            computed_in=self._computed_in,
            tolerances=self.terms.tolerances,
            scales=self.scales,
            samples=self._references,
            nonfinite=self.terms.nonfinite,
            against=against,
        )

    def hold(self, result: Result, obtained: Outputs, expected: Outputs, against: str) -> bool:
        """Add one comparison to ``result``, and say whether the outputs matched.

        References that could not have failed leave ``result`` unverified, even where they match.
        """
        comparison = self.compare(obtained, expected, against)
        result.findings += comparison.findings
        result.findings += [finding for finding in self._dead if finding not in result.findings]
        result.measurements += comparison.measurements
        return not comparison.findings
