"""``edgeconform pin``: a hub model's pin, as source to paste into a recipe."""

import json
from argparse import Namespace

from pytest_edgeconform import progress
from pytest_edgeconform.cli.output import CONFORMS, aside, say
from pytest_edgeconform.sources.pins import pin_for


def run(args: Namespace) -> int:
    with progress.listening(aside):
        pin = pin_for(args.name, args.revision)
    quoted = json.dumps
    say(f"Pin(\n    {quoted(pin.repo)},\n    revision={quoted(pin.revision)},\n    sha256={{")
    for name, digest in pin.sha256.items():
        say(f"        {quoted(name)}: {quoted(digest)},")
    say(f"    }},\n    licence={quoted(pin.licence)},\n)")
    return CONFORMS
