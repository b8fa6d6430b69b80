"""Batches and time split over devices."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import returnscan
from problems import ESTIMATORS, HELPERS, assert_close, floats, helper_problem, problem
from returnscan import lost_cities, reference, training
from returnscan.backend import primitive

pytestmark = pytest.mark.skipif(jax.device_count() < 8, reason="needs 8 devices")
COLLECTIVE = r"= (\S+) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)"
SPLITTABLE = ["linear_scan", "discounted_return", "lambda_return", "gae"]


def mesh(count=4, kind=AxisType.Auto):
    return Mesh(np.array(jax.devices()[:count]), ("x",), axis_types=(kind,))


def arrays(arguments):
    return {key: x for key, x in arguments.items() if np.ndim(x) == 2}


def over_time(name, arguments, count=4):
    """The estimator as a function of its arrays, with time split over `count` devices."""

    def local(inputs):
        return getattr(returnscan, name)(**arguments | inputs, time_axis_name="x")

    return jax.jit(jax.shard_map(local, mesh=mesh(count), in_specs=P("x"), out_specs=P("x")))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
def test_a_split_batch_stays_split_and_moves_nothing(name, kind):
    arguments = problem(name, (10, 8), masked=True, values_alone=True)
    columns = NamedSharding(mesh(4, kind), P(None, "x"))
    inputs = jax.device_put(arrays(arguments), columns)
    compiled = jax.jit(lambda inputs: getattr(returnscan, name)(**arguments | inputs)).lower(inputs).compile()
    assert not re.search(COLLECTIVE, compiled.as_text())
    got = compiled(inputs)
    assert all(x.sharding.is_equivalent_to(columns, 2) for x in jax.tree.leaves(got))
    assert_close(got, getattr(reference, name)(**arguments))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("method", returnscan.METHODS)
def test_so_does_its_gradient_by_any_method(method, kind):
    arguments = problem("gae", (70 if method == "chunked" else 6, 8), per_step=True)

    def total(inputs):
        return (returnscan.gae(**arguments | inputs, method=method).advantages ** 2).sum()

    inputs = jax.device_put(floats(arguments), NamedSharding(mesh(4, kind), P(None, "x")))
    compiled = jax.jit(jax.grad(total)).lower(inputs).compile()
    assert not re.search(COLLECTIVE, compiled.as_text())
    assert_close(compiled(inputs), jax.jit(jax.grad(total))(floats(arguments)))


@pytest.mark.parametrize("method", ["native"])
def test_the_kernel_runs_inside_shard_map(method):
    arguments = problem("gae", (10, 8))
    spec = P(None, "x")
    local = jax.shard_map(
        lambda x: returnscan.gae(**arguments | x), mesh=mesh(), in_specs=spec, out_specs=spec
    )
    assert "custom_call @returnscan" in jax.jit(local).lower(arrays(arguments)).as_text()
    assert_close(jax.jit(local)(arrays(arguments)), reference.gae(**arguments))


@pytest.mark.parametrize("method", ["auto", "serial"])
@pytest.mark.parametrize("differentiate", [False, True])
def test_a_sweep_over_gamma_can_be_split(method, differentiate):
    def total(gamma):
        return returnscan.discounted_return(np.ones(3), gamma=gamma, method=method)[0]

    gammas = np.linspace(0, 1, 8, dtype=np.float32)
    with jax.set_mesh(mesh(4, AxisType.Explicit)):
        split = jax.device_put(gammas, P("x"))
        compiled = jax.jit(jax.vmap(jax.grad(total) if differentiate else total)).lower(split).compile()
        assert not re.search(COLLECTIVE, compiled.as_text())
        assert_close(compiled(split), 1 + 2 * gammas if differentiate else 1 + gammas + gammas**2)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
def test_flags_need_not_be_split_with_the_batch(name, width):
    arguments = problem(name, (6, 8), ends=0.2, masked=True, per_step=True)
    arguments |= {key: x[:, :width] for key, x in arrays(arguments).items() if x.dtype == bool}
    with jax.set_mesh(mesh(4, AxisType.Explicit)):
        split = jax.device_put(arrays(floats(arguments)), P(None, "x"))
        got = getattr(returnscan, name)(**arguments | split)
    assert_close(got, getattr(reference, name)(**arguments))


@pytest.mark.parametrize("method", ["auto", "serial"])
@pytest.mark.parametrize("split", ["rewards", "truncated"])
@pytest.mark.parametrize("name", ["gae", "vtrace"])
def test_a_gradient_is_split_as_its_argument_is(name, split, method):
    arguments = problem(name, (6, 8), masked=True, packed=True)
    whole = {key: arguments[key] for key in ("values", "last_value")}

    def gradient(whole, others):
        def total(whole):
            return getattr(returnscan, name)(**arguments | others | whole, method=method).returns.sum()

        return jax.grad(total)(whole)

    with jax.set_mesh(mesh(4, AxisType.Explicit)):
        got = gradient(jax.device_put(whole, P()), {split: jax.device_put(arguments[split], P(None, "x"))})
        assert not any(any(jax.typeof(x).sharding.spec) for x in got.values())
    assert_close(got, gradient(whole, {}))


def test_nor_need_resets_or_the_previous_rollouts_flags():
    done = np.eye(3, 8, dtype=bool)
    with jax.set_mesh(mesh(4, AxisType.Explicit)):
        ones, flags = jax.device_put((np.ones((3, 8)), done), P(None, "x"))
        counts = jax.jit(lambda x: returnscan.segmented_scan(jnp.add, x, done))(ones)
        mask = training.autoreset_mask(flags).mask
    assert_close(counts, reference.segmented_scan(np.add, np.ones((3, 8)), done))
    np.testing.assert_array_equal(mask, ~np.vstack([np.zeros(8, bool), done[:-1]]))


def test_a_concrete_gamma_is_checked_inside_an_eager_shard_map():
    def run(gamma):
        local = jax.shard_map(
            lambda r: returnscan.discounted_return(r, gamma=gamma),
            mesh=mesh(),
            in_specs=P("x"),
            out_specs=P("x"),
        )
        return local(np.ones(8))

    assert_close(run(jnp.full(2, 0.5)), np.tile([1.5, 1], 4))
    with pytest.raises(ValueError, match="gamma must lie"):
        run(jnp.full(2, 1.5))


def test_games_roll_out_inside_shard_map():
    def rewards(keys):
        return lost_cities.rollout(keys[0], 2, 50).rewards

    keys = jax.random.split(jax.random.key(0), 2)
    got = jax.jit(jax.shard_map(rewards, mesh=mesh(2), in_specs=P("x"), out_specs=P(None, "x")))(keys)
    np.testing.assert_array_equal(got, np.hstack([rewards(keys), rewards(keys[1:])]))


def awkward(name):
    """Ends on both sides of an edge, columns with none, and shards that are masked whole."""
    arguments = problem(name, (16, 6), ends=0, masked=True, per_step=True)
    for flag, row, column in [("terminated", 7, 0), ("truncated", 7, 1), ("terminated", 8, 2)]:
        arguments["resets" if name == "linear_scan" else flag][row, column] = True
    if "mask" in arguments:
        arguments["mask"][7:9] = True
        arguments["mask"][4:12, 3] = arguments["mask"][10:, 4] = False
    return arguments


@pytest.mark.parametrize("name", SPLITTABLE)
def test_split_time_values_and_gradients(name):
    arguments = awkward(name)
    split = over_time(name, arguments)
    assert_close(split(arrays(arguments)), getattr(reference, name)(**arguments))

    def gradient(function):
        def total(inputs):
            return sum((x**2).sum() for x in jax.tree.leaves(function(arrays(arguments) | inputs)))

        return jax.jit(jax.grad(total))

    ours, whole = gradient(split), gradient(lambda inputs: getattr(returnscan, name)(**inputs))
    inputs = floats(arguments)
    assert_close(ours(inputs), whole(inputs))

    lead = "b" if name == "linear_scan" else "rewards"
    inputs[lead] = np.where(np.arange(16)[:, None] == 8, np.nan, inputs[lead])
    assert_close(split(arrays(arguments) | inputs), getattr(reference, name)(**arguments | inputs))
    assert_close(ours(inputs)[lead], whole(inputs)[lead])


@pytest.mark.parametrize(("count", "method"), [(1, "serial"), (2, "associative"), (8, "chunked")])
def test_split_time_on_any_number_of_devices(count, method):
    arguments = problem("gae", (8, 3))
    got = over_time("gae", arguments | {"method": method}, count)(arrays(arguments))
    assert_close(got, reference.gae(**arguments))


@pytest.mark.parametrize("reverse", [False, True])
def test_split_time_from_an_initial_row(reverse):
    arguments = problem("linear_scan", (12, 3)) | {"initial": np.arange(3.0), "reverse": reverse}
    assert_close(over_time("linear_scan", arguments)(arrays(arguments)), reference.linear_scan(**arguments))


def test_the_gradient_of_a_shared_gamma_sums_over_devices():
    arguments = problem("gae", (12, 3))

    def local(gamma, inputs):
        return returnscan.gae(**arguments | inputs | {"gamma": gamma}, time_axis_name="x").advantages

    split = jax.shard_map(local, mesh=mesh(), in_specs=(P(), P("x")), out_specs=P("x"))
    got = jax.jit(jax.grad(lambda gamma: split(gamma, arrays(arguments)).sum()))(0.9)
    low, high = (reference.gae(**arguments | {"gamma": g}).advantages.sum() for g in (0.9 - 1e-6, 0.9 + 1e-6))
    assert float(got) == pytest.approx((high - low) / 2e-6, rel=1e-4)


def test_traffic_does_not_depend_on_length():
    def traffic(length):
        arguments = problem("gae", (length, 3), masked=True)
        return sorted(
            re.findall(COLLECTIVE, over_time("gae", arguments).lower(arrays(arguments)).compile().as_text())
        )

    assert traffic(8) == traffic(800) != []


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gae", {"next_values": None}, r"last_value is missing.*T\+1 values cannot be split"),
        ("lambda_return", {"rolling": False}, "split the batch"),
    ],
)
def test_what_cannot_be_split_is_refused(name, change, message):
    arguments = problem(name, (8, 3)) | change
    with pytest.raises(ValueError, match=message):
        over_time(name, arguments)(arrays(arguments))


def test_a_masked_token_is_not_read_across_a_devices_edge():
    arguments = {"rewards": [0, 0, 0, 1], "values": [0.5, 9, 9, 0.25], "mask": [1, 0, 0, 1]}
    inputs = {key: np.array(x) for key, x in arguments.items()}
    got = over_time("gae", {"last_value": 0, "gamma": 1, "lam": 0.5}, 2)(inputs)
    assert got.advantages.tolist() == [0.125, 0, 0, 0.75]


@pytest.mark.parametrize(("masked", "horizon", "count"), [(0, None, 2), (0, 3, 8), (1, None, 8), (1, 3, 2)])
def test_last_value_ids_and_a_horizon_over_split_time(masked, horizon, count):
    arguments = problem("gae", (8, 24), masked=masked, packed=True, per_step=True) | {"horizon": horizon}
    if masked:
        arguments["mask"][2:7, :4] = arguments["mask"][3:, 4:8] = arguments["mask"][:, 8] = False
    split = over_time("gae", arguments, count)
    assert_close(split(arrays(arguments)), reference.gae(**arguments))

    def gradient(function):
        def total(inputs):
            return (function(arrays(arguments) | inputs).advantages ** 2).sum()

        return jax.jit(jax.grad(total))(arrays(floats(arguments)))

    assert_close(gradient(split), gradient(lambda inputs: returnscan.gae(**arguments | inputs)))


@pytest.mark.parametrize("name", ["discounted_return", "lambda_return"])
def test_ids_over_split_time(name):
    arguments = problem(name, (8, 24), masked=True, packed=True)
    assert_close(over_time(name, arguments)(arrays(arguments)), getattr(reference, name)(**arguments))


def test_what_time_cannot_be_split_for_takes_a_split_batch():
    arguments = problem("lambda_return", (8, 4), per_step=True) | {"rolling": False}
    split = jax.device_put(arrays(arguments), NamedSharding(mesh(), P(None, "x")))
    assert_close(returnscan.lambda_return(**arguments | split), reference.lambda_return(**arguments))

    arguments = problem("vtrace", (8, 4))
    by_time, by_column = (NamedSharding(mesh(4, AxisType.Explicit), spec) for spec in (P("x"), P(None, "x")))
    with pytest.raises(ValueError, match=r"(?m)split another axis, or none$"):
        returnscan.vtrace(**arguments | jax.device_put(arrays(arguments), by_time))
    got = returnscan.vtrace(**arguments | jax.device_put(arrays(arguments), by_column))
    assert_close(got, reference.vtrace(**arguments))


def test_time_split_outside_shard_map_is_refused():
    rewards = jax.device_put(np.ones(8), NamedSharding(mesh(4, AxisType.Explicit), P("x")))
    with pytest.raises(ValueError, match=r"rewards has its time axis split.*time_axis_name"):
        returnscan.discounted_return(rewards, gamma=0.9)


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    worker = Path(__file__).with_name("distributed_worker.py")
    processes = [
        subprocess.Popen([sys.executable, worker, address, str(rank)], stdout=subprocess.PIPE, text=True)
        for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=180)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert "rows 0 to 32 match" in outputs[0]
    assert "rows 32 to 64 match" in outputs[1]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", ["discounted_return", "gae", "n_step_window"])
def test_packed_sequences_in_a_split_batch_move_nothing(name, kind):
    arguments = problem(name, (10, 8), masked=True, packed=True)
    inputs = jax.device_put(arrays(arguments), NamedSharding(mesh(4, kind), P(None, "x")))
    compiled = jax.jit(lambda inputs: getattr(returnscan, name)(**arguments | inputs)).lower(inputs).compile()
    assert not re.search(COLLECTIVE, compiled.as_text())
    assert_close(compiled(inputs), getattr(reference, name)(**arguments))


def test_a_discounted_return_over_split_time_takes_last_value():
    arguments = awkward("discounted_return") | {
        "next_values": None,
        "truncated": None,
        "last_value": np.arange(6.0),
    }
    got = over_time("discounted_return", arguments)(arrays(arguments))
    assert_close(got, reference.discounted_return(**arguments))


@pytest.mark.parametrize("name", [name for name in HELPERS if name != "segment_ids"])
def test_helpers_on_an_explicit_mesh(name):
    arguments = helper_problem(name, (6, 8), seed=3)
    if "group_ids" in arguments:
        arguments["group_ids"] >>= 33
    split = jax.device_put(arrays(arguments), NamedSharding(mesh(4, AxisType.Explicit), P(None, "x")))
    assert_close(getattr(training, name)(**arguments | split), getattr(reference, name)(**arguments))
    with jax.set_mesh(mesh(4, AxisType.Explicit)):
        for key in split:
            got = getattr(training, name)(**arguments | {key: split[key]})
            assert_close(got, getattr(reference, name)(**arguments))


def test_masked_scores_with_baselines_for_each_column_on_an_explicit_mesh():
    arguments = helper_problem("whiten", (8, 3))
    arguments = {"scores": arguments["x"], "mask": arguments["mask"], "group_ids": np.arange(8)[:, None] % 2}
    split = jax.device_put(arguments, NamedSharding(mesh(4, AxisType.Explicit), P("x")))
    assert_close(training.group_advantages(**split), reference.group_advantages(**arguments))


def test_whitening_pools_the_devices():
    arguments = helper_problem("whiten", (8, 3))
    arguments["mask"][:2] = False
    local = jax.shard_map(
        lambda x: training.whiten(**x, axis_name="x"), mesh=mesh(), in_specs=P("x"), out_specs=P("x")
    )
    assert_close(jax.jit(local)(arguments), reference.whiten(**arguments))


@pytest.mark.parametrize("spec", [P("x"), P(None, "x"), P(None, None, "x")])
@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_rollouts_are_rearranged_on_an_explicit_mesh(spec, wrap):
    whole, key = np.arange(4 * 8 * 4.0).reshape(4, 8, 4), jax.random.key(0)
    split = jax.device_put(whole, NamedSharding(mesh(4, AxisType.Explicit), spec))
    flat = wrap(training.flatten_rollout)(split)
    np.testing.assert_array_equal(flat, whole.reshape(32, 4))
    assert flat.addressable_data(0).size == whole.size // 4
    np.testing.assert_array_equal(wrap(training.flatten_population)(split), np.hstack(list(whole)))
    np.testing.assert_array_equal(wrap(training.shuffle)(key, split), training.shuffle(key, whole))


def test_an_unknown_way_of_splitting_is_an_error():
    with pytest.raises(NotImplementedError, match="cannot tell from a object"):
        primitive.is_partitioned(object())
