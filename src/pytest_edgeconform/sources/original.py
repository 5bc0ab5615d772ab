"""The PyTorch model that somebody exported a file from, as the reference for that file."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import torch

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.conformance.scenario import Scenario, Step
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph
from pytest_edgeconform.sources.calls import Bound, Call

if TYPE_CHECKING:
    from pytest_edgeconform.diagnosis.explain import Source
    from pytest_edgeconform.formats.graph import Array


class Original:
    """A model with its samples. It is run in evaluation mode, and left as it was found.

    ``calls`` gives the ``count`` samples for a file's method. With ``leading``, a file may return
    only the first of the model's results, as exports of a hub model do. Where ``model`` is one flat
    graph, ``layered`` makes the same model with its modules, for a diagnosis to name.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        calls: Callable[[Graph], Sequence[Call]],
        count: int,
        *,
        leading: bool = False,
        layered: Callable[[], torch.nn.Module] | None = None,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise UsageError(f"the model is a {type(model).__name__}, expected a torch.nn.Module")
        self._model, self._calls, self._leading = model, calls, leading
        self._layered = layered
        self.names = [f"sample{number}" for number in range(1, count + 1)]
        self._bound: dict[Step, Bound] = {}

    def scenarios(self, graph: Graph, uncompared: Collection[str] = ()) -> dict[str, Scenario]:
        """One scenario for each sample, with the model's results as the file must give them.

        ``uncompared`` names the file's outputs that the model need not return.
        """
        with _borrowed(self._model) as has_moved:
            for name, call in zip(self.names, self._calls(graph), strict=True):
                bound = Bound(self._model, call, graph, name, uncompared, self._leading)
                try:
                    expected = bound.expected(bound.inputs)
                except UsageError:
                    raise
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    raise UsageError(f"the model fails on {name} ({cause})") from error
                self._bound[Step(graph.name, bound.inputs, io_names(graph.outputs), expected)] = (
                    bound
                )
            # What a model with state gives on other inputs depends on all that came before.
            stateful = has_moved()
        steps = list(self._bound)[-len(self.names) :]
        model = None if stateful else partial(self._on_other_inputs, self._bound[steps[0]])
        pairs = zip(self.names, steps, strict=True)
        return {name: Scenario([step], "the model", model) for name, step in pairs}

    def _on_other_inputs(self, bound: Bound, inputs: Sequence[Array]) -> dict[str, Array]:
        with _borrowed(self._model):
            return bound.expected(inputs)

    @contextmanager
    def source(self, artifact: Artifact, step: Step) -> Iterator[Source]:
        """What a diagnosis needs to find the module at which the file leaves the model."""
        from pytest_edgeconform.diagnosis.explain import source_of

        bound = self._bound[step]
        if self._layered:
            with suppress(Exception):  # A diagnosis that names no module still has its stage.
                bound.model = self._layered()
        paths = {path: path.removeprefix("model").lstrip(".") for path, _ in bound.named_modules()}
        with _borrowed(bound.model):
            yield source_of(bound, artifact.model, step.inputs, step.method, paths)


@contextmanager
def _borrowed(model: torch.nn.Module) -> Iterator[Callable[[], bool]]:
    """Evaluate with the model, and then give it back its modes and the values of its buffers.

    Yields a function that says whether a buffer has changed so far.
    """
    modes = {module: module.training for module in model.modules()}
    # An exported program's module refuses eval(), and has no modes.
    switch = any(modes.values()) and not isinstance(model, torch.fx.GraphModule)
    fast_path = torch.backends.mha.get_fastpath_enabled()
    with torch.inference_mode(False), torch.no_grad():
        buffers = [
            (module, name, buffer, buffer.clone())
            for module in modes
            for name, buffer in module.named_buffers(recurse=False)
        ]

        def changed() -> list[tuple[torch.nn.Module, str, torch.Tensor, torch.Tensor]]:
            return [one for one in buffers if not torch.equal(getattr(one[0], one[1]), one[3])]

        try:
            # With no gradients torch's attention takes a path that zeroes padded positions, which
            # no export does.
            torch.backends.mha.set_fastpath_enabled(False)
            if switch:
                model.eval()
            yield lambda: bool(changed())
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            if switch:
                model.train(modes[model])
            for module, training in modes.items():
                module.training = training
            for module, name, buffer, values in changed():
                buffer.data = values
                setattr(module, name, buffer)
