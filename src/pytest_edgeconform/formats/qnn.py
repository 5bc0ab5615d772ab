"""What can be read of a QNN delegate's payload: the version of the SDK that compiled it."""

import re
from collections.abc import Buffer

DELEGATE = "QnnBackend"
#: The key of that version in a delegate's ``details``, and in a release.
SDK = "qairt"

_BUILD_ID = re.compile(rb"v(\d{1,2}\.\d{1,3}\.\d{1,3})\.\d{12}")


def sdk_version(data: Buffer, start: int, end: int) -> str | None:
    """From the first build id, such as ``v2.53.0.261127142438``.

    A context binary has one in the index at its start, and the SDK's libraries have theirs.
    """
    found = _BUILD_ID.search(data, start, end)
    return found[1].decode() if found else None
