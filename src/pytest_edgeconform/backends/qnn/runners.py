"""Chooses what runs a QNN program: a device, the HTP emulator, or the simulation."""

from collections.abc import Callable
from functools import partial

from pytest_edgeconform.backends.adb import Device
from pytest_edgeconform.backends.base import Runner, Settings
from pytest_edgeconform.backends.executorch.bindings import BindingsRunner
from pytest_edgeconform.backends.qnn import DELEGATE, known_answer, sdk
from pytest_edgeconform.backends.qnn.device import DeviceRunner, device_files
from pytest_edgeconform.backends.qnn.target import Target, targets
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.formats.graph import Model


class _Simulation(BindingsRunner):
    level = Level.REFERENCE


def open_runner(model: Model, settings: Settings, policy: Policy) -> Runner:
    found, serial = targets(model), settings["serial"]
    if not serial and (settings["host"] or settings["android_build"]):
        raise UsageError("host and android_build are for a device; name it in the setting serial")
    if settings["simulate"]:
        if found or serial:
            raise UsageError("simulate=true runs neither a QNN program nor on a device")
        adapter = "simulated quantization on the CPU, not QNN"
        return _Simulation(model, adapter=adapter, timeout=settings["timeout"])
    if not found:
        message = f"it calls no {DELEGATE}, so nothing in it would run on QNN"
        raise Refused([Finding(Kind.FALLBACK, "qnn.no-delegate", message, "lower it for qnn")])
    libraries = sdk.find()
    libraries.require(settings["version"])
    what, start = (_device if serial else _emulator)(libraries, found, settings)
    for target in found:
        known_answer.require(start, libraries, target, what)
    return start(model)


def _device(
    libraries: sdk.Sdk, found: list[Target], settings: Settings
) -> tuple[str, Callable[[Model], Runner]]:
    device = Device(settings["serial"], settings["host"], settings["timeout"])
    files = device_files(libraries, settings["android_build"], found)
    device.shell("true")
    on = ", ".join([libraries.title, *map(str, found)])
    return str(device), partial(DeviceRunner, device=device, files=files, on=on)


def _emulator(
    libraries: sdk.Sdk, found: list[Target], settings: Settings
) -> tuple[str, Callable[[Model], Runner]]:
    if others := [target for target in found if target.accelerator != "htp"]:
        raise Unavailable(
            f"it is compiled for the {others[0]}, and only the HTP is emulated; "
            "run it on a device with the settings serial and android_build"
        )
    what = f"the x86 HTP emulator of {libraries.title}"
    return what, partial(
        BindingsRunner,
        adapter=f"{found[0]} on {what}",
        env={sdk.ROOT_VARIABLE: str(libraries.root or "")},
        preload=list(map(str, libraries.libraries("htp"))),
        timeout=settings["timeout"],
    )
