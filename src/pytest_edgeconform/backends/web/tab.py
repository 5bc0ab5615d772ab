"""A browser tab with one library loaded, and the calls that the page answers."""

import json
import math
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.web.chromium import START_TIMEOUT, Chromium
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.runtimes.npm import Package
from pytest_edgeconform.worker import WorkerDied, WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_PAGE = Path(__file__).with_name("page")
_CALL = "async (request) => (await import('./page/harness.js')).answer(request)"
#: Up to this many bytes of tensors go inside a call, which is faster than a request for them.
_INLINE = 2**15
_SERVED = (".js", ".mjs", ".wasm")


@dataclass(frozen=True)
class Library:
    """What a page imports."""

    #: The module of ``page/`` that drives it.
    driver: str
    package: Package
    #: Which of the package's exports the app imports.
    subpath: str = "."
    #: The packages that it imports by name.
    imports: tuple[str, ...] = ()

    def page(self) -> tuple[str, dict[str, Path]]:
        """The page's text, and the files that it may load."""
        files = {f"page/{path.name}": path for path in _PAGE.glob("*.js")}
        modules = {"driver": f"./page/{self.driver}"}
        packages = {"library": (self.package, self.subpath)}
        for name in self.imports:
            if name in self.package.manifest.get("dependencies", {}):
                if not (found := Package.above(self.package.folder, name)):
                    raise Unavailable(
                        f"{self.package.folder} needs {name}, which is not installed; "
                        "run `npm install` in the app"
                    )
                packages[name] = found, "."
        for name, (package, subpath) in packages.items():
            modules[name] = f"./{name}/{package.entry(subpath)}"
            for folder, inner, names in package.folder.walk():
                inner[:] = [one for one in inner if one != "node_modules"]
                for path in (folder / one for one in names if one.endswith(_SERVED)):
                    files[f"{name}/{path.relative_to(package.folder).as_posix()}"] = path
        imports = json.dumps({"imports": modules}).replace("<", "\\u003c")
        head = f'<link rel="icon" href="data:,"><script type="importmap">{imports}</script>'
        return f"<!doctype html>{head}<body>", files


@dataclass(frozen=True)
class Reply:
    """What one call of the page gave."""

    value: Any
    arrays: list[Array]
    #: What the library threw, if it did.
    error: str | None
    #: The console's lines, each with its level.
    console: list[tuple[str, str]]
    #: WebGPU's errors, which a library may log or ignore and then report success.
    gpu_errors: list[str]
    #: Whether the tab's state can no longer be trusted.
    spoiled: bool

    @property
    def log(self) -> str:
        return "".join(f"{text}\n" for _, text in self.console)


class Tab:
    """It holds one file at a time, so that no file can disturb another."""

    def __init__(self, browser: Chromium, library: Library, limits: str) -> None:
        self.browser = browser
        self._closed = False
        html, files = library.page()
        try:
            self._number: int = browser.call("open", html, files)
            started = self.call("start", {"limits": limits})
        except (WorkerError, WorkerDied) as error:
            cause = str(error).splitlines()[0]
            raise Unavailable(f"the browser cannot open a page: {cause}") from None
        if started.error:
            self.close()
            package = library.package
            advice = "; this version's interface is not one that can be checked" * (
                "does not provide an export" in started.error
            )
            raise Unavailable(
                f"{package.folder} (version {package.version}) does not start: "
                f"{started.error}{advice}"
            )
        #: The adapter's ``name``, ``software``, ``features`` and ``limits``.
        self.gpu: dict[str, Any] = started.value

    @property
    def alive(self) -> bool:
        return self.browser.alive and not self._closed

    def call(
        self,
        action: str,
        options: Mapping[str, object],
        *,
        arrays: Sequence[Array] = (),
        files: Mapping[str, Path | bytes] | None = None,
        timeout: float = START_TIMEOUT,
    ) -> Reply:
        """Raises ``WorkerDied``, with the browser ended, where the tab crashes or hangs."""
        tensors, data = _pack(arrays)
        inline = b64encode(data).decode() if len(data) <= _INLINE else None
        request = {"action": action, "options": options, "tensors": tensors, "inline": inline}
        lent = {**(files or {}), "tensors": data}
        try:
            result, data = self.browser.call(
                "call", self._number, _CALL, request, lent, timeout=timeout
            )
        except (WorkerError, WorkerDied) as error:
            raise WorkerDied(_loss(error, action, timeout)) from None
        data = b64decode(result.pop("inline") or "") or data
        reply = Reply(arrays=_unpack(result.pop("tensors"), data), **result)
        if reply.spoiled:
            self.close()
        return reply

    def close(self) -> None:
        if self.alive:
            with suppress(WorkerError, WorkerDied):
                self.browser.call("close", self._number)
        self._closed = True


def _loss(error: Exception, action: str, timeout: float) -> str:
    cause = str(error).splitlines()[0].removeprefix("Page.evaluate: ")
    if "was stopped after" in cause:
        return (
            f"the browser gave no answer to a {action} in {timeout:g} s, and was stopped; "
            "if the model is only slow, raise the setting timeout"
        )
    if re.search("crashed|closed", cause):
        return (
            f"the browser's tab crashed during a {action} ({cause}); "
            "the usual cause is a model that needs more memory than a tab may have"
        )
    return f"the browser failed during a {action}: {cause}"


def _pack(arrays: Sequence[Array]) -> tuple[list[dict[str, Any]], bytes]:
    """A description of each array, and the bytes of all. Text is in its description."""
    tensors: list[dict[str, Any]] = []
    parts = []
    for array in arrays:
        if array.dtype.kind in "OSU":
            texts = [s.decode() if isinstance(s, bytes) else str(s) for s in array.flat]
            tensors.append({"dtype": "string", "shape": array.shape, "size": 0, "texts": texts})
        else:
            parts.append(array.astype(array.dtype.newbyteorder("="), copy=False).tobytes())
            tensors.append({"dtype": array.dtype.name, "shape": array.shape, "size": array.nbytes})
    return tensors, b"".join(parts)


def _unpack(tensors: Sequence[Mapping[str, Any]], data: bytes) -> list[Array]:
    import numpy as np

    arrays: list[Array] = []
    offset = 0
    for tensor in tensors:
        if tensor["dtype"] == "string":
            array = np.array(tensor["texts"], object)
        else:
            array = np.frombuffer(data, tensor["dtype"], math.prod(tensor["shape"]), offset).copy()
        # WebGPU may leave any bits in a true byte, and numpy compares bytes.
        array = array.view(np.uint8) != 0 if array.dtype == bool else array
        arrays.append(array.reshape(tensor["shape"]))
        offset += tensor["size"]
    return arrays
