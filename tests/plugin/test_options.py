import subprocess
import sys

import pytest

from pytest_edgeconform.params import Size

SHOWN = """
    def test_shown(self, edge_case):
        print("params", edge_case.variant.params, edge_case.variant.backend.name)
"""


def test_an_unused_plugin_imports_nothing_heavy_and_leaves_backend_free(pytester):
    pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--backend')")
    pytester.makepyfile("""
        import sys

        def test_light(request):
            assert request.config.getoption("backend") == "postgres"
            assert request.config.pluginmanager.hasplugin("edgeconform")
            assert not {"torch", "numpy", "hypothesis", "msgspec", "onnx"} & set(sys.modules)
    """)
    # Other installed plugins have imports of their own.
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "edgeconform"]
    run = subprocess.run([*command, "--backend=postgres"], capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout + run.stderr
    assert "\nedgeconform" not in run.stdout


def test_the_alias_takes_one_line(project):
    project.pytester.makeconftest(
        "from pytest_edgeconform import add_backend_alias as pytest_addoption"
    )
    run = project.run("--backend", "XNNPACK", "--collect-only", "-q")
    assert "test_contract[xnnpack-net]" in run.text
    assert "webgpu" not in run.text


def test_the_command_line_wins_over_the_ini_file_key_by_key(project):
    project.write("recipe = replace(recipe, params=[Param('a', 0), Param('b', 0)])", SHOWN)
    project.pytester.makeini("[pytest]\nedge_backend = portable\nedge_param =\n a=1\n b=1")
    run = project.run("-s", "-k", "shown", "--edge-param", "b=2")
    assert "params {'a': 1, 'b': 2} portable" in run.text
    assert "edgeconform backend: portable (from tox.ini)" in run.text


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--edge-backend=webgpo", "did you mean 'webgpu'"),
        ("--edge-param=widht=3", "did you mean 'width'"),
        ("--edge-param=width=wide", "width=wide is not valid"),
        ("--edge-param=width", "takes KEY=VALUE"),
        ("--edge-setting=precison=fp32", "did you mean 'precision'"),
        ("--edge-snapshot=a/b=c", "unknown --edge-snapshot repo 'a/b'"),
        ("--edge-require=runtim", "did you mean 'runtime'"),
        ("--edge-suite=sam", "did you mean 'sam2'"),
        ("--edge-export-only", "needs --edge-out"),
        ("--edge-timeout=0", "above 0"),
    ],
)
def test_a_typo_runs_nothing_and_names_its_cause(project, argument, message):
    project.write("recipe = replace(recipe, params=[Param('width', 8)])")
    run = project.run(argument)
    assert run.status != 0
    assert not run.passed
    assert message in run.text
    assert "Traceback" not in run.text


@pytest.mark.parametrize(("level", "failed"), [("reference", set()), ("runtime", {"shipped"})])
def test_a_required_level(project, level, failed):
    assert project.run(f"--edge-require={level}").failed == failed


def test_a_backend_that_cannot_run_fails_with_the_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest_edgeconform.backends.litert.lowering", None)
    run = project.run("--edge-backend=litert-cpu")
    assert run.status == 1
    assert "pip install" in run.text
    assert "[litert]" in run.text


def test_the_fixtures(project):
    project.write(
        tests="""
        def test_own(
            self, edge_snapshot, edge_program, edge_artifact, edge_runner, edge_manifest,
            edge_sample,
        ):
            assert edge_snapshot is None
            assert edge_artifact.model.path.name == edge_manifest["programs"]["net"]["file"]
            expected = edge_program.module()(torch.tensor(edge_sample))[1].detach()
            np.testing.assert_allclose(edge_runner(x=edge_sample)["b"], expected, atol=1e-6)
        """
    )
    run = project.run("-k", "test_own")
    run.assert_healthy()
    assert len(run.reports) == 2


@pytest.mark.parametrize(("text", "size"), [("252", (252, 252)), ("252X336", (252, 336))])
def test_a_size_is_height_first(text, size):
    assert Size.parse(text) == size


@pytest.mark.parametrize(("args", "status"), [([], 0), (["--edge-require=reference"], 1)])
def test_a_known_failure_does_not_meet_a_required_level(project, args, status):
    project.write("""
        class Branching(Net):
            def forward(self, x):
                return super().forward(x if x.sum() > 0 else -x)

        known = KnownFailure("webgpu", ["export"], "torch.export failed", "it branches on data")
        recipe = replace(recipe, load=Branching, known_failures=[known])
    """)
    assert project.run(*args).status == status
