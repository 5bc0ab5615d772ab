"""The cache key of a lowering: a hash of everything that determines its bytes."""

import hashlib
import importlib.metadata
import importlib.util
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from pytest_edgeconform.backends import base
from pytest_edgeconform.backends.base import Backend, Fingerprinted, Job, Lowerer
from pytest_edgeconform.recipes.beyond_graph import beyond_the_graph
from pytest_edgeconform.sources.hashing import arrays_sha256

_FOLDERS = re.compile(r'(?<=File ")[^"]*[/\\]')


def versions(distributions: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in sorted({"torch", "pytest-edgeconform", *distributions}):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            found[name] = "not installed"
    return found


def cache_key(job: Job, backend: Backend, lowerer: Lowerer) -> str:
    digest = hashlib.sha256()
    for part in (*_request(job, backend, lowerer), *_graph(job.program)):
        digest.update(f"{len(part)}:{part}".encode())
    for source in _lowering_sources(backend, lowerer):
        digest.update(source.read_bytes())
    for name, value in (*job.program.state_dict.items(), *job.program.constants.items()):
        digest.update(name.encode())
        if isinstance(value, torch.Tensor):
            digest.update(value.detach().contiguous().flatten().view(torch.uint8).numpy().data)
            # A converter may write the storage that a tensor is a view of.
            if offset := value.storage_offset():
                digest.update(f"at {offset}".encode())
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()


def _request(job: Job, backend: Backend, lowerer: Lowerer) -> Iterator[str]:
    yield repr((backend.lowerer, job.path.name, job.input_names, job.output_names))
    yield repr((job.dynamic_axes, job.dynamic_ranges))
    yield repr([(param.name, job.settings[param.name]) for param in backend.lower_settings])
    yield repr(versions(lowerer.TOOLCHAIN))
    if isinstance(lowerer, Fingerprinted):
        yield lowerer.fingerprint(job.settings)
    yield from map(arrays_sha256, job.calibration)
    if any(job.settings.get(name) for name in backend.retraces_with):
        yield from beyond_the_graph(job.module)


def _graph(program: torch.export.ExportedProgram) -> Iterator[str]:
    """The ops with their arguments and layouts, and the origins that are cached with the file."""
    yield f"{program.graph_signature} {program.range_constraints}"
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield module.code
            for node in module.graph.nodes:
                if isinstance(value := node.meta.get("val"), torch.Tensor):
                    yield f"{value.dtype} {value.shape} {value.stride()}"
                yield repr(list(node.meta.get("nn_module_stack", {}).values()))
                yield _FOLDERS.sub("", node.meta.get("stack_trace") or "")


def _lowering_sources(backend: Backend, lowerer: Lowerer) -> list[Path]:
    """The lowerer's own code, which can change under one version number while it is worked on."""
    owner = inspect.getmodule(lowerer) or inspect.getmodule(type(lowerer))
    file = Path((owner and vars(owner).get("__file__")) or base.__file__)
    ours = file.is_relative_to(Path(base.__file__).parent)
    sources = sorted(file.parent.glob("*.py")) if ours else [file]
    for package in backend.lowering_packages:
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            sources += sorted(Path(folder).glob("*.py"))
    return sources
