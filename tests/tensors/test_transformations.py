"""PyTorch's compilers and transformations give what eager calls give, in results and gradients."""

import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import returnscan.torch as rt
from returnscan.backend import tensor_operator
from tensor_problems import SCANS, arguments_for

OPTIONS = {"masked": True, "per_step": True, "packed": True}
every_function = pytest.mark.parametrize("name", rt.__all__)


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def tensors_for(name, shape, seed=0):
    arguments = arguments_for(name, shape, seed=seed, **OPTIONS)
    return {key: x for key, x in arguments.items() if isinstance(x, torch.Tensor)}


def on_tensors(name, **settings):
    """The function of a dict of tensors, with a tuple for its results."""
    arguments, function = arguments_for(name, (9, 3), **OPTIONS), getattr(rt, name)
    settings = {key: x for key, x in arguments.items() if not isinstance(x, torch.Tensor)} | settings

    def call(tensors):
        results = function(**tensors, **settings)
        return tuple(results) if isinstance(results, tuple) else (results,)

    return call


def loss(results):
    return sum((x * x).sum() for x in results if x.is_floating_point())


def with_gradients(function, tensors):
    tensors = {key: x.clone().requires_grad_(x.is_floating_point()) for key, x in tensors.items()}
    results = function(tensors)
    if any(x.requires_grad for x in results):
        loss(results).backward()
    floats = {key: x for key, x in tensors.items() if x.requires_grad}
    return results, {key: torch.zeros_like(x) if x.grad is None else x.grad for key, x in floats.items()}


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True)


@every_function
def test_a_whole_graph_is_compiled_once_for_changing_shapes(name):
    function, counter = on_tensors(name), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    compilations = set()
    for seed, shape in enumerate([(19, 3), (23, 4)]):
        tensors = tensors_for(name, shape, seed)
        assert_same(with_gradients(compiled, tensors), with_gradients(function, tensors))
        compilations.add(counter.frame_count)
    assert len(compilations) == 1 and counter.frame_count


def test_inductor_with_a_changing_gamma_and_a_named_result():
    def step(rewards, values, mask, gamma):
        found = rt.gae(rewards, 2 * values, last_value=0, gamma=gamma, lam=0.9, mask=mask, axis=1)
        return (rt.whiten(found.advantages, mask=mask) * found.returns).sum()

    compiled = torch.compile(step, fullgraph=True)
    for length, gamma in [(5, 0.5), (70, 0.9), (33, 0.99)]:
        rewards, values = torch.randn(2, 3, length, generator=torch.Generator().manual_seed(length))
        values.requires_grad_()
        got, want = (f(rewards, values, rewards > -1, gamma) for f in (compiled, step))
        assert_same((got, torch.autograd.grad(got, values)), (want, torch.autograd.grad(want, values)))


def test_annealed_numbers_and_changing_lists_are_not_compiled_again():
    def step(x, lam, offsets):
        ids = rt.segment_ids(offsets, len(x))
        return rt.gae(x, x, last_value=[0.5], gamma=lam, lam=lam, segment_ids=ids).returns

    counter, x = CompileCounterWithBackend("aot_eager"), torch.arange(20.0)
    compiled = torch.compile(step, fullgraph=True, backend=counter)
    for k in range(2, 14):
        assert_same(compiled(x, k / 15, [0, k, 20]), step(x, k / 15, [0, k, 20]))
    assert counter.frame_count <= 3


def test_more_functions_than_the_limit_on_recompiling_are_each_compiled_directly():
    for name in SCANS[:9]:
        arguments, function = arguments_for(name, (5, 2)), getattr(rt, name)
        assert_same(
            torch.compile(function, fullgraph=True, backend="eager")(**arguments), function(**arguments)
        )


@pytest.mark.filterwarnings("ignore")
def test_a_trace_serves_its_own_length():
    assert torch.jit.trace(lambda x: rt.whiten(x), torch.ones(3))(torch.arange(3.0)).tolist() == [-1, 0, 1]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, tensors):
        return self.function(tensors)


@every_function
def test_an_exported_program_takes_other_shapes(name):
    function, example, others = on_tensors(name), tensors_for(name, (19, 3)), tensors_for(name, (40, 2), 1)
    shapes = {key: [torch.export.Dim.AUTO] * x.ndim for key, x in example.items()}
    program = torch.export.export(Module(function), (example,), dynamic_shapes=(shapes,)).module()
    assert_same(with_gradients(program, others), with_gradients(function, others))


def test_a_strictly_exported_program_runs_in_a_new_process(tmp_path):
    module = Module(lambda rewards: rt.gae(rewards, 0 * rewards, last_value=0, gamma=0.5, lam=1))
    torch.export.save(torch.export.export(module, (torch.zeros(3),), strict=True), tmp_path / "saved.pt2")
    program = (
        "import torch, returnscan.torch; print(torch.export.load('saved.pt2').module()(torch.ones(3))[1])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path, timeout=300)
    assert printed.strip() == "tensor([1.7500, 1.5000, 1.0000])"


@every_function
@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_a_recorded_graph_computes_on_other_values(name, mode):
    function, others = on_tensors(name), tensors_for(name, (9, 3), 1)
    graph = make_fx(function, tracing_mode=mode)(tensors_for(name, (9, 3)))
    assert_same(graph(others), function(others))


@every_function
def test_vmap_over_all_arguments_and_over_each(name):
    function, problems = on_tensors(name), [tensors_for(name, (9, 3), seed) for seed in range(2)]
    for mapped in [list(problems[0]), *([key] for key in problems[0])]:
        each = [problems[0] | {key: one[key] for key in mapped} for one in problems]
        stacked = {key: torch.stack([one[key] for one in problems], -1) for key in mapped}
        got = torch.func.vmap(lambda some: function(problems[0] | some), -1)(stacked)
        assert_same(got, tuple(map(torch.stack, zip(*map(function, each), strict=True))))


@pytest.mark.parametrize(
    "name", [x for x in rt.__all__ if x not in ("autoreset_mask", "segment_ids", "ends_from_starts")]
)
def test_grad_alone_under_vmap_and_by_vjp(name):
    function, problems = on_tensors(name), [tensors_for(name, (9, 3), seed) for seed in range(2)]
    want = [with_gradients(function, one)[1] for one in problems]

    def gradient(tensors, transformation=torch.func.grad):
        floats = {key: tensors[key] for key in want[0]}
        return transformation(lambda floats: loss(function(tensors | floats)))(floats)

    def stacked(dicts):
        return {key: torch.stack([one[key] for one in dicts]) for key in dicts[0]}

    assert_same(gradient(problems[0]), want[0])
    assert_same(gradient(problems[0], torch.func.jacrev), want[0])
    assert_same(torch.func.vmap(gradient)(stacked(problems)), stacked(want))


def test_derivatives_of_a_closed_form_by_nested_transformations():
    def first_return(gamma):  # 1 + gamma + gamma**2 + gamma**3
        return rt.discounted_return(torch.ones(4), gamma=gamma)[0]

    gammas, grad, vmap = torch.tensor([0.5, -1]), torch.func.grad, torch.func.vmap
    assert vmap(grad(grad(first_return)))(gammas).tolist() == [5, -4]
    assert grad(lambda x: vmap(first_return)(x).sum())(gammas).tolist() == [2.75, 2]
    assert torch.compile(vmap(grad(first_return)), fullgraph=True, backend="aot_eager")(gammas).tolist() == [
        2.75,
        2,
    ]
    vmap(first_return)(gammas.requires_grad_()).sum().backward()
    assert gammas.grad.tolist() == [2.75, 2]
    with pytest.raises(NotImplementedError, match="jacrev"):
        torch.func.jacfwd(first_return)(torch.tensor(0.5))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("lambda_return", {"rolling": False}), ("gae", {"horizon": 4}), ("gae", {"method": "chunked"})],
)
def test_options_that_take_another_path(name, settings):
    function, tensors = on_tensors(name, **settings), tensors_for(name, (5, 3))
    want = with_gradients(function, tensors)
    assert_same(with_gradients(torch.compile(function, fullgraph=True, backend="aot_eager"), tensors), want)
    floats = {key: tensors[key] for key in want[1]}
    assert_same(torch.func.grad(lambda floats: loss(function(tensors | floats)))(floats), want[1])


def test_a_length_may_be_a_size_that_changes():
    counter = CompileCounterWithBackend("aot_eager")
    ids = torch.compile(lambda offsets, x: rt.segment_ids(offsets, len(x)), dynamic=True, backend=counter)
    for length in (4, 5):
        assert ids(torch.tensor([0, 2, 4]), torch.ones(length)).tolist() == [0, 0, 1, 1, 2][:length]
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "auto") for name in SCANS), ("linear_scan", "associative"), ("gae", "serial")],
)
def test_opcheck(name, method):
    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function is tensor_operator.compute:
                calls[arguments[1]] = arguments
            return function(*arguments, **options or {})

    with Recorder():
        on_tensors(name, method=method)(tensors_for(name, (9, 3)))
    assert calls
    for operands, *settings in calls.values():
        operands = [x.clone().requires_grad_(x.is_floating_point()) for x in operands]
        torch.library.opcheck(tensor_operator.compute, (operands, *settings))
