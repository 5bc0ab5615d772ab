"""The worker's side: builds one object and answers calls to it."""

import faulthandler
import fcntl
import os
import pkgutil
import signal
import socket
import sys
import threading
from typing import Any

from pytest_edgeconform.worker.channel import Channel, encode


def kill_group_on_close(end: int, group: int) -> None:
    """On Linux, have the kernel kill a process group when this pipe's other end is closed."""
    if sys.platform == "linux":
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _die_with_parent(lifeline: int) -> None:
    """Kill this process group when the pipe that only the parent holds open is closed."""
    # The kernel sends this one itself, so it also ends native code that holds the GIL.
    kill_group_on_close(lifeline, os.getpid())

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _serve(channel: Channel) -> None:
    target: Any = None
    while True:
        name, arguments = channel.receive()
        try:
            if target is None:
                sys.path[:], *arguments = arguments
                target = pkgutil.resolve_name(name)(*arguments)
                reply = encode([None, None])
            else:
                reply = encode([None, getattr(target, name)(*arguments)])
        except Exception as error:
            reply = encode([type(error).__name__, str(error)])
        channel.send(reply)
        del arguments, reply


def main() -> None:
    # A C stack would push the runtime's own last words out of the end of the log.
    faulthandler.enable(c_stack=False)
    connection, lifeline = map(int, sys.argv[1:])
    # A program that the object starts must not keep the channel open after a crash.
    os.set_inheritable(connection, False)
    os.set_inheritable(lifeline, False)
    _die_with_parent(lifeline)
    _serve(Channel(socket.socket(fileno=connection)))


if __name__ == "__main__":
    main()
