import os

import pytest
from executorch.backends.qualcomm.utils import qnn_sdk_setup

from pytest_edgeconform.backends.qnn import QNN, lowering, sdk
from pytest_edgeconform.errors import Unavailable


def own_sdk(root, content):
    host = root / "lib/x86_64-linux-clang"
    host.mkdir(parents=True, exist_ok=True)
    for name in ("System", "Htp"):
        (host / f"libQnn{name}.so").write_text(content)
    return str(root)


def test_the_users_sdk_wins_and_is_part_of_the_cache_key(tmp_path, monkeypatch):
    keys = [lowering.fingerprint(QNN.settings())]
    for content in ("one", "two"):
        monkeypatch.setenv("QNN_SDK_ROOT", own_sdk(tmp_path / "2.37.0", content))
        keys.append(lowering.fingerprint(QNN.settings()))
    assert sdk.find().title == "QNN SDK 2.37.0 (QNN_SDK_ROOT)"
    assert len(set(keys)) == 3


def test_an_incomplete_sdk_is_not_replaced_by_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    with pytest.raises(Unavailable, match=r"lacks .*libQnnHtp.so"):
        lowering.preload(QNN.settings())


def test_a_library_that_does_not_load_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", own_sdk(tmp_path, "not a library"))
    with pytest.raises(Unavailable, match=r"cannot be loaded.*libQnn"), sdk.find().loaded("htp"):
        pass


def test_without_libraries_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(sdk.util, "find_spec", lambda name: None)
    with pytest.raises(Unavailable, match=r"pytest-edgeconform\[qnn\].*simulate=true"):
        lowering.preload(QNN.settings())


@pytest.mark.parametrize("make", [lowering.quantizer, lowering.compile_specs])
def test_the_sdk_is_never_downloaded(monkeypatch, make):
    downloads = []
    monkeypatch.delenv("QNN_SDK_ROOT")
    monkeypatch.setattr(qnn_sdk_setup, "_sdk_ready", False)
    monkeypatch.setattr(qnn_sdk_setup, "_install_qnn_sdk", lambda: not downloads.append(True))
    make(QNN.settings())
    qnn_sdk_setup.setup_qnn_sdk()
    assert not downloads
    assert os.environ["QNN_SDK_ROOT"] == ""
