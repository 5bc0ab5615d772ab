"""Edits that only behaviour shows are refused, and what a model does to itself is no edit."""

import pytest

from .test_untouched import as_module, as_rewrite, refused, write

SUBTLE = """
import functools

WARNED = False


class Subtle(Sharing):
    def __init__(self):
        super().__init__()
        self.extra, self.skip, self.length = None, set(), 0
        self.mean = np.zeros(8, np.float32)
        self.act = functools.partial(torch.nn.functional.leaky_relu, negative_slope=0.1)
        self.words = torch.nn.Embedding(2, 8, max_norm=0.1)
        self.left.register_forward_hook(lambda module, args, y: y * 3)

    @functools.cached_property
    def positions(self):
        return torch.arange(8.0)

    def resized(self, length):
        self.length = length
        return torch.arange(length)

    def reset(self):
        self.length = -1

    def set_scale(self, scale):
        self.scale = scale

    def forward(self, x):
        global WARNED
        WARNED = True
        x = self.act(x - torch.from_numpy(self.mean))
        x = x if self.extra is None else x + self.extra
        return super().forward(-x if self.skip or os.environ.get("NEGATE") else x)


recipe = replace(recipe, load=Subtle)
"""
WARM = "model(torch.ones(2, 8))"


@pytest.mark.parametrize(
    "body",
    [
        f"{WARM}; model.scale = 2.0",
        f"{WARM}; Sharing.scale = 2.0",
        "model.extra = torch.arange(8.0)",
        "model.mean[0] = 1",
        "model.skip.add(0)",
        "model.act.keywords['negative_slope'] = 0.9",
        "model.left._forward_hooks.clear()",
        "model.set_scale(2.0)",
        "os.environ['NEGATE'] = '1'",
        "model = copy.deepcopy(model); model.skip.add(0)",
    ],
)
def test_a_module_that_changes_what_upstream_computes(project, monkeypatch, body):
    monkeypatch.setenv("NEGATE", "")
    write(project, SUBTLE + as_module(body).replace("\n        ", "\n"))
    refused(project, "edits upstream", "-k", "test_exported")


def test_a_reference_that_shares_the_edit(project):
    shared = """
def part(model):
    model.skip.add(0)
    return model

program = replace(program, module=part, reference=lambda model, inputs: part(model)(**inputs))
recipe = replace(recipe, programs=[program])
"""
    write(project, SUBTLE + shared)
    refused(project, "the reference of net edits upstream", "-k", "test_upstream")


def test_what_a_model_does_to_itself_is_no_edit(project):
    body = "model.positions, model.resized(3), model.reset(), model.words(torch.tensor([0]))"
    changes = as_module(body) + as_rewrite(WARM)
    write(project, SUBTLE + changes.replace("\n        ", "\n"))
    project.run("-k", "test_rewrite or test_upstream").assert_healthy()


@pytest.mark.parametrize("field", ["rewrites", "programs", "samples"])
def test_a_field_whose_function_patches_upstream(project, field):
    change = f"""
        def patching(value=recipe.{field}):
            Sharing.scale = 2.0
            return value

        recipe = replace(recipe, {field}=patching)
    """
    write(project, change)
    refused(project, "patching of toy edits upstream: it changes Sharing.scale", "-k", "exported")


def test_a_feed_that_patches_upstream_where_the_reference_runs(project):
    change = """
        feed = lambda x: setattr(Sharing, "scale", 2.0) or x
        reference = lambda model, sample: model(torch.tensor(sample))
        recipe = replace(recipe, programs=[replace(program, feed=feed, reference=reference)])
    """
    write(project, change)
    refused(project, "the feed of net edits upstream", "-k", "test_upstream")


def test_a_test_cannot_change_the_arrays_of_a_release(project):
    tests = """
        def test_spoil(self, edge_build, edge_sample):
            upstream = edge_build.upstream
            edge_sample[:] = upstream.inputs("net", "one")["x"][:] = 0
            upstream.expected("net", "one")["b"][:] = 0
            assert upstream.inputs("net", "one")["x"].all()
            assert upstream.expected("net", "one")["b"].all()
            assert all(array.all() for array in recipe.samples.values())
    """
    project.write("", tests)
    project.run("-k", "test_spoil").assert_healthy()


def test_a_marked_test_with_no_fixture_withholds_the_release(project):
    write(project, "@pytest.mark.edge(recipe=recipe)\ndef test_mine(): assert 0\n")
    assert refused(project, "was not released").failed == {"mine"}


LOADS = {
    "threads": "torch.set_num_threads(2); torch.ones(999, 999).exp()",
    "pool": "POOL.submit(int).result()",
}


@pytest.mark.parametrize("body", LOADS.values(), ids=LOADS)
def test_load_may_use_threads(project, body):
    project.write(f"""
        POOL = __import__("concurrent.futures").futures.ThreadPoolExecutor(1)

        def load():
            {body}
            return Net()

        load()
        recipe = replace(recipe, load=load)
    """)
    project.run("-k", "test_exported", "--edge-timeout=60").assert_healthy()


def test_a_wait_for_a_thread_that_is_gone_is_named(project):
    project.write("""
        wait = lambda model: __import__("threading").Event().wait()
        recipe = replace(recipe, programs=[replace(program, reference=wait)])
    """)
    assert "waits for a thread" in project.run("-k", "test_upstream", "--edge-timeout=60").text


def test_neither_an_earlier_test_nor_another_load_decides_the_verdict(project):
    change = """
        @pytest.fixture(scope="session", autouse=True)
        def prepared():
            hidden["ready"] = True

        def patching():
            Sharing.scale = 2.0 * hidden["ready"]
            return Sharing()

        recipe = replace(recipe, rewrites=[rewrite("a test")(lambda model: 1)])

        class TestFirst(ConformanceSuite):
            recipe = replace(recipe, name="first", load=patching)
    """
    write(project, change)
    project.pytester.makepyfile(test_a="def test_rewrite_nothing(): pass")
    project.run("-k", "test_rewrite").assert_healthy()


def test_a_feed_may_store_something_for_the_reference(project):
    project.write("""
        feed = lambda one: one.setdefault("x", sample(1))
        reference = lambda model, sample: model(torch.tensor(sample["x"]))
        program = replace(program, feed=feed, reference=reference, samples={"one": {}})
        recipe = replace(recipe, programs=[program])
    """)
    project.run("-k", "test_upstream").assert_healthy()
