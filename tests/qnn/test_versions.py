"""The version of QAIRT: that of the libraries, that of a file, and the one that is checked for."""

import pytest

from pytest_edgeconform import versions
from pytest_edgeconform.backends.qnn import QNN
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.releases import staging


def rules(build, version):
    profile = QNN.load_profile(QNN.settings({"version": version}))
    return [finding.rule for finding in profile.findings(build.files.model("net"))]


def test_the_default_is_that_of_the_libraries():
    from onnxruntime_qnn.build_and_package_info import qnn_version

    assert QNN.settings()["version"] == qnn_version
    assert QNN.settings({"simulate": True})["version"] is None


def test_an_sdk_describes_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    assert QNN.settings()["version"] is None
    (tmp_path / "sdk.yaml").write_text("product: QAIRT\nversion: 2.37.0\nbuild_id: 250724175447\n")
    assert QNN.settings()["version"] == "2.37.0"


def test_a_release_states_what_it_was_compiled_with(healthy, tmp_path):
    assert staging.stage(healthy, tmp_path).versions["qairt"] == QNN.settings()["version"]


def test_only_an_older_sdk_is_refused(healthy):
    own = QNN.settings()["version"]
    for version in (own, versions.series(own), f"{own}.261127", "2.100"):
        assert rules(healthy, version) == []
    assert rules(healthy, "2.37") == rules(healthy, "2.9.0") == ["qnn.older-sdk"]


@pytest.mark.parametrize("flags", [["--static"], []])
def test_the_command_fails_a_file_for_an_older_sdk(healthy, capsys, flags):
    path = str(healthy.files.model("net").path)
    assert main(["check", path, "--backend", "qnn", "--set", "version=2.37", *flags]) == 1
    assert "and is checked for 2.37" in capsys.readouterr().out


def test_no_other_version_runs_in_place_of_the_one_asked_for(healthy):
    with pytest.raises(Unavailable, match=r"QAIRT 2\.100 is not installed.*QNN_SDK_ROOT"):
        QNN.open(healthy.files.model("net"), QNN.settings({"version": "2.100"}), QNN.policy)
    with pytest.raises(Unavailable, match="from Qualcomm"):
        QNN.runtime.install("2.37")
