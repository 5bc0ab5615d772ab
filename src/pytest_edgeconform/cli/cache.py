"""``edgeconform cache``: the size of the cache of lowered files, and its pruning."""

from argparse import Namespace

from pytest_edgeconform.cli.output import CONFORMS, counted, say
from pytest_edgeconform.conformance.policy import parse_bytes
from pytest_edgeconform.recipes.cache import Cache


def run(args: Namespace) -> int:
    cache = Cache(args.dir)
    if args.prune is not None:
        freed = cache.prune(parse_bytes(args.prune) if args.prune else None)
        say(f"removed {freed / 1e6:,.1f} MB")
    sizes = cache.sizes()
    say(f"{cache.root}: {counted(len(sizes), 'lowering')}, {sum(sizes.values()) / 1e6:,.1f} MB")
    return CONFORMS
