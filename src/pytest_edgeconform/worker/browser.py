"""Headless Chromium, driven by Playwright. This module is imported in the worker process only."""

import itertools
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from pytest_edgeconform.worker.browser_site import HOST, Site
from pytest_edgeconform.worker.child import kill_group_on_close

#: No name resolves, so neither a page nor the browser's own services reach another host.
_OFFLINE = ("--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}")


class Browser:
    """One browser. Each tab has a folder of its own on the ``Site``, and a number."""

    def __init__(self, executable: str | None, flags: Sequence[str]) -> None:
        """With no ``executable``, it is the Chromium that Playwright has installed."""
        self._site = Site()
        chromium = sync_playwright().start().chromium
        self._browser = chromium.launch(
            executable_path=executable or chromium.executable_path, args=[*flags, *_OFFLINE]
        )
        self._tabs: dict[int, Page] = {}
        self._numbers = itertools.count()
        if sys.platform == "linux":
            self._end_with_this_process()

    def version(self) -> str:
        return self._browser.version

    def open(self, html: str, files: Mapping[str, str]) -> int:
        """A new tab with this page, which can load these files by their relative addresses."""
        tab = next(self._numbers)
        self._site.routes |= {f"{tab}/{name}": Path(path) for name, path in files.items()}
        self._site.routes[f"{tab}/index.html"] = html.encode()
        self._tabs[tab] = self._browser.new_page()
        self._tabs[tab].goto(f"{self._site.url}{tab}/index.html", timeout=0)
        return tab

    def call(
        self, tab: int, script: str, argument: object, lent: Mapping[str, str | bytes]
    ) -> tuple[Any, bytes]:
        """Evaluate a function from JSON to JSON, while the page can load ``lent`` too.

        Those are paths or bytes. Returns the result, and what the page has PUT at ``reply``.
        """
        routes = self._site.routes
        added = {f"{tab}/{name}": Path(v) if isinstance(v, str) else v for name, v in lent.items()}
        added[f"{tab}/reply"] = b""
        routes |= added
        try:
            # As text, since Playwright is slow to carry a value of many parts.
            result = json.loads(self._tabs[tab].evaluate(script, json.dumps(argument)))
            reply = routes[f"{tab}/reply"]
            assert isinstance(reply, bytes)
            return result, reply
        finally:
            for name in added:
                del routes[name]

    def close(self, tab: int) -> None:
        for name in [name for name in self._site.routes if name.startswith(f"{tab}/")]:
            del self._site.routes[name]
        self._tabs.pop(tab).close()

    def _end_with_this_process(self) -> None:
        """Playwright gives Chromium its own process group, which killing the worker's misses.

        Chromium exits when Playwright's pipe closes, but not if it hangs. Both ends of this pipe
        close when this process ends, and whichever is first has the kernel kill that group.
        """
        listed = self._browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")
        (pid,) = (entry["id"] for entry in listed["processInfo"] if entry["type"] == "browser")
        # A browser in a sandbox of its own, such as Flatpak's, has other process numbers.
        if _descends_from_this_process(pid):
            for end in os.pipe():
                kill_group_on_close(end, os.getpgid(pid))


def _descends_from_this_process(pid: int) -> bool:
    try:
        while pid > 1 and pid != os.getpid():
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        return False
    return pid == os.getpid()
