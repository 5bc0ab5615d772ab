"""A substitute for adb. Its one device, ``phone-1``, is the folder ``$PHONE`` on this machine."""

import json
import os
import shutil
import sys

phone, arguments = os.environ["PHONE"], sys.argv[1:]
with open(f"{phone}/../calls.jsonl", "a") as log:
    print(json.dumps(arguments), file=log)
if arguments[0] == "-H":
    del arguments[:2]
_, serial, action, *rest = arguments
if serial != "phone-1" or os.path.exists(f"{phone}/../unplugged"):
    sys.exit(f"adb: device '{serial}' not found")
rest = [argument.replace("/data/local/tmp", phone) for argument in rest]
if action == "shell":
    # As adb does, it joins its arguments with no quoting.
    os.execv("/bin/sh", ["sh", "-c", " ".join(rest)])
try:
    shutil.copyfile(*rest)
except OSError as error:
    sys.exit(f"adb: error: {error}")
