"""An exact claim is judged on what the models compute, and not on how float32 rounds it."""

import textwrap

import pytest

#: It adds an offset and takes it off again, so its own rounding is about 1e-4 of its outputs. It
#: also casts to float32 and makes constants, as transformers' models do.
NOISY = """
class Noisy(Net):
    offset = 3000.0

    def __init__(self):
        super().__init__()
        self.plain = torch.linspace(1, 2, 8)

    def forward(self, x):
        x = (x.float() + self.offset).to(torch.float32) - self.offset
        x = x * torch.arange(1, 9, dtype=torch.float32).sqrt() @ self.plain.diag()
        return self.left(x.softmax(-1, dtype=torch.float32)), self.right(x)


@rewrite("a test")
def changed(model):
    model.offset = {offset}
    model.right.weight *= {factor}
    model.right.bias *= {factor}
    return 1


recipe = replace(recipe, load=Noisy, rewrites=[changed, rewrites.fold_constants])
"""
CLAIMS = "test_rewrite or test_upstream or test_exported"


def test_rounding_is_not_taken_for_an_inexact_rewrite(project):
    project.write(NOISY.format(offset=5000.0, factor=1))
    run = project.run("-k", CLAIMS, "--edge-report=report.html")
    run.assert_healthy()
    assert "decided in float64" in (project.path / "report.html").read_text()


@pytest.mark.parametrize("offset", [3000.0, 5000.0])
def test_a_rewrite_that_is_off_by_little_fails_with_or_without_rounding(project, offset):
    project.write(NOISY.format(offset=offset, factor=1 + 3e-5))
    run = project.run("-k", CLAIMS)
    assert run.failed == {"rewrite", "upstream"}
    assert "b: error against upstream is 3e-05" in run.text.replace("3.01e", "3e")


def test_rounding_that_hides_a_fault_does_not_pass_it(project):
    project.write("""
        @rewrite("a test")
        def changed(model):
            factor = 1 + (1.5e-5 if model.right.bias.dtype == torch.float32 else 3e-5)
            model.right.weight *= factor
            model.right.bias *= factor
            return 1

        recipe = replace(recipe, rewrites=[changed])
    """)
    assert project.run("-k", "test_rewrite").failed == {"rewrite"}


@pytest.mark.parametrize("step", ["y + 1e5 - 1e5", "y.half().float()"])
def test_a_rewrite_that_throws_digits_away_is_not_exact(project, step):
    project.write(f"""
        @rewrite("a test")
        def changed(model):
            model.right.register_forward_hook(lambda module, args, y: {step})
            return 1

        recipe = replace(recipe, rewrites=[changed])
    """)
    assert project.run("-k", "test_rewrite").failed == {"rewrite"}


def test_a_part_that_is_small_is_judged_in_float64_too(project):
    small = """
        class Uneven(Noisy):
            def forward(self, x):
                a, b = super().forward(x)
                return a, b * torch.tensor([1e4, 1, 1, 1])

        @rewrite("a test")
        def one_channel(model):
            model.right.weight[1] *= 1.1
            return 1

        recipe = replace(recipe, load=Uneven, rewrites=[changed, one_channel])
    """
    project.write(NOISY.format(offset=5000.0, factor=1) + textwrap.dedent(small))
    project.run("-k", "test_rewrite and changed").assert_healthy()
    assert project.run("-k", "test_rewrite and one_channel").failed == {"rewrite"}


def test_an_exported_graph_that_rounds_in_another_way(project):
    traced = """
        class Traced(Noisy):
            offset = property(lambda self: 5000.0 if torch.compiler.is_exporting() else 3000.0)

        recipe = replace(recipe, load=Traced, rewrites=[rewrites.fold_constants])
    """
    project.write(NOISY.format(offset=0, factor=1) + textwrap.dedent(traced))
    project.run("-k", "test_exported").assert_healthy()


def test_a_model_that_cannot_run_in_float64_is_judged_in_float32(project):
    narrow = """
        class Narrow(Noisy):
            def forward(self, x):
                assert x.element_size() == 4, "float32 only"
                return super().forward(x)

        recipe = replace(recipe, load=Narrow)
    """
    project.write(NOISY.format(offset=5000.0, factor=1) + textwrap.dedent(narrow))
    run = project.run("-k", "test_upstream")
    assert run.failed == {"upstream"}
    assert "does not run in float64" in run.text
