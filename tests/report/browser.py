"""Opens a page in headless Chromium."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from PIL import Image

QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
)


class Page(HTMLParser):
    """The elements and the text of an HTML document."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.texts.append(data.strip())

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.elements if attribute in attrs]


def browse(source, folder):
    """The page as the browser built it, and as it drew it."""
    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("no Chromium on PATH; install it, as with `apt-get install chromium`")
    page, shot = folder / "report.html", folder / "report.png"
    page.write_text(source, encoding="utf-8")
    command = [chromium, "--headless", "--disable-gpu", *QUIET]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [f"--user-data-dir={folder / 'profile'}", "--window-size=1200,1600"]
    command += ["--dump-dom", f"--screenshot={shot}", page.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    with Image.open(shot) as drawn:
        return Page(done.stdout), drawn.convert("RGB")
