"""Each planted fault fails the check that is meant for it."""

import pytest

SCALED = """
    @rewrite("a test"{claim})
    def scale(model):
        model.right.weight *= 1.001
        return 1

    recipe = replace(recipe, rewrites=[scale])
"""


def test_a_healthy_recipe_passes_every_standard_check(project):
    project.write("""
        @rewrite("a test")
        def copy(model):
            model.left.weight = torch.nn.Parameter(model.left.weight.clone())
            return 1

        program = replace(program, goldens=True)
        recipe = replace(recipe, programs=[program], rewrites=[copy], recorded=[{}])
    """)
    project.run("--snapshot-update", "--edge-record-goldens").assert_healthy()
    run = project.run("--edge-reproducible")
    run.assert_healthy()
    assert run.passed == {
        *("rewrite", "upstream", "exported", "contract", "coverage", "rules", "load"),
        *("shipped", "golden", "repeat", "reproducible", "manifest"),
    }
    assert "toy/net.pte on webgpu" in run.text
    assert "reference" in run.text


def test_a_weight_changed_inside_the_file(project, monkeypatch):
    from pytest_edgeconform.backends.executorch import lower_webgpu

    lower = lower_webgpu.lower

    def lower_and_change(job):
        origins, content = lower(job), job.path.read_bytes()
        weight = job.module.inner.right.bias.detach().numpy()
        assert content.count(weight.tobytes()) == 1
        job.path.write_bytes(content.replace(weight.tobytes(), (weight + 0.01).tobytes()))
        return origins

    monkeypatch.setattr(lower_webgpu, "lower", lower_and_change)
    run = project.run("--edge-cache=own")
    assert run.failed == {"shipped"}
    assert "b: error against eager" in run.text
    assert "would pass" in run.text


def test_swapped_outputs(project):
    project.write("""
        class Swapped(torch.nn.Module):
            def __init__(self, model):
                super().__init__()
                self.model = model

            def forward(self, x):
                return self.model(x)[::-1]

        program = replace(program, module=Swapped, reference=lambda m, inputs: m(inputs["x"]))
        recipe = replace(recipe, programs=[program])
    """)
    run = project.run()
    assert run.failed == {"upstream", "shipped"}
    assert "a holds the values of b" in run.text


def test_a_lossy_rewrite_claimed_exact(project):
    project.write(SCALED.format(claim=""))
    run = project.run()
    assert run.failed == {"rewrite", "upstream", "shipped"}
    assert "scale" in run.text


@pytest.mark.parametrize(("limit", "failed"), [(1e-2, set()), (1e-5, {"rewrite", "upstream"})])
def test_a_lossy_rewrite_is_held_to_its_budget(project, limit, failed):
    project.write(SCALED.format(claim=f", budget=[Tolerance('error', {limit})]"))
    assert project.run("-k", "test_rewrite or test_upstream").failed == failed


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 0", "matched nothing"),
        ("Net.forward = lambda self, x: (x, x); return 1", "patched Net.forward"),
    ],
)
def test_a_rewrite_that_does_nothing_or_patches_upstream(project, body, message):
    project.write(f"""
        @rewrite("a test")
        def bad(model):
            {body}

        recipe = replace(recipe, rewrites=[bad])
    """)
    run = project.run("-k", "test_rewrite")
    assert run.failed == {"rewrite"}
    assert message in run.text


def test_preprocessing_that_loses_the_aspect_ratio(project):
    project.write("""
        class Head(torch.nn.Conv2d):
            def predict(self, photo):
                image = photo.image()
                cut = (1 - image.height / image.width) / 2
                return self(torch.tensor(replace(photo, crop=(cut, 0, 1 - cut, 1)).pixels(16)))

        program = Program(
            "net",
            inputs={"input": "float32[1,3,16,16]"},
            outputs={"y": "float32[1,4,16,16]"},
            feed=lambda photo: photo.pixels(16),
            reference=lambda model, sample: model.predict(sample),
        )
        samples = photos("astronaut", "coffee")
        recipe = replace(recipe, load=lambda: Head(3, 4, 1), programs=[program], samples=samples)
    """)
    square, wide = project.run("-k", "test_upstream").reports
    assert square.passed
    assert wide.failed


def test_a_wrong_declared_shape(project):
    project.write("""
        outputs = {"a": "float32[2,4]", "b": "float32[2,5]"}
        recipe = replace(recipe, programs=[replace(program, outputs=outputs)])
    """)
    run = project.run()
    assert run.failed == {"contract"}
    assert "float32[2,5]" in run.text


def test_an_op_left_on_the_cpu_names_its_module(project):
    project.write("""
        class Sums(torch.nn.Module):
            def forward(self, x):
                return x.cumsum(-1)

        def load():
            net = Net()
            net.right = torch.nn.Sequential(net.right, Sums())
            return net

        recipe = replace(recipe, load=load)
    """)
    run = project.run("-k", "test_coverage")
    assert run.failed == {"coverage"}
    assert "cumsum" in run.text
    assert "right.1 (test_toy.py:" in run.text


def test_a_banned_op_inside_the_delegate(project):
    project.write("""
        target = Target("webgpu", policy={"banned_ops": ["aten.linear.default"]})
        recipe = replace(recipe, backends=[target])
    """)
    assert project.run().failed == {"coverage"}


def test_a_branch_that_tracing_does_not_take(project):
    project.write("""
        class Branching(Net):
            def forward(self, x):
                return super().forward(x * 2 if torch.compiler.is_exporting() else x)

        recipe = replace(recipe, load=Branching)
    """)
    run = project.run("-k", "test_exported")
    assert run.failed == {"exported"}
    assert "stage: export" in run.text


def test_a_reference_that_proves_nothing(project):
    project.write("""
        def load():
            net = Net()
            net.left.bias.data -= 100
            return net

        recipe = replace(recipe, load=load)
    """)
    run = project.run("-k", "test_exported")
    assert run.failed == {"exported"}
    assert "proves nothing" in run.text


def test_a_second_export_that_differs(project):
    project.write("""
        nudges = iter([1e-7, 2e-7])

        @rewrite("a test")
        def nudge(model):
            model.left.bias += next(nudges)
            return 1

        recipe = replace(recipe, rewrites=[nudge])
    """)
    run = project.run("--edge-reproducible", "-k", "test_reproducible")
    assert run.failed == {"reproducible"}
    assert "a second export gave net.pte" in run.text


def test_a_failed_export_fails_once_and_passes_nothing_that_needs_it(project):
    project.write("""
        class Branching(Net):
            def forward(self, x):
                return super().forward(x if x.sum() > 0 else -x)

        recipe = replace(recipe, load=Branching)
    """)
    run = project.run()
    assert [report.outcome for report in run.reports].count("failed") == 1
    assert not run.passed
    assert "torch.export failed" in run.text


@pytest.mark.parametrize(
    ("scale", "match", "status"), [(True, "error against", 0), (True, "other", 1), (False, "", 1)]
)
def test_a_known_failure_needs_its_cause_and_fails_once_it_passes(project, scale, match, status):
    source = SCALED.format(claim="").replace("1.001", "1.001" if scale else "1")
    known = f"KnownFailure('webgpu', ['rewrite'], {match!r}, 'under study')"
    project.write(f"{source}\n    recipe = replace(recipe, known_failures=[{known}])\n")
    run = project.run("-k", "test_rewrite")
    assert run.status == status
    assert ("now passes" in run.text) is not scale


@pytest.mark.parametrize(("max_error", "status"), [(1e-2, 0), (1e-4, 1)])
def test_a_known_failure_excuses_no_error_past_its_ceiling(project, max_error, status):
    known = f"KnownFailure('webgpu', ['rewrite'], 'error', 'under study', max_error={max_error})"
    change = f"\n    recipe = replace(recipe, known_failures=[{known}])\n"
    project.write(SCALED.format(claim="") + change)
    assert project.run("-k", "test_rewrite").status == status
