"""Each estimator against its counterpart in rlax, called as docs/migrating.md says."""

from functools import partial

import jax
import numpy as np
import pytest
import rlax

import returnscan as rs

T, B, ACTIONS, GAMMA, LAM = 37, 3, 4, 0.97, 0.9
rng = np.random.default_rng(0)
rewards, next_values, q_values, log_ratios = rng.normal(size=(4, T, B)).astype(np.float32)
values = rng.normal(size=(T + 1, B)).astype(np.float32)
terminated = rng.random((T, B)) < 0.1
discounts = np.float32(GAMMA) * ~terminated
lams = rng.random((T, B), np.float32)
ours = {"gamma": GAMMA, "terminated": terminated}

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


def columns(function, *arrays, **settings):
    """An rlax function, which takes one sequence, on each column."""
    return jax.jit(jax.vmap(partial(function, **settings), 1, 1))(*arrays)


def test_discounted_return():
    want = columns(rlax.discounted_returns, rewards, discounts, next_values)
    assert_close(rs.discounted_return(rewards, next_values=next_values, **ours), want)


def test_lambda_return_with_rlax_s_own_discounts_and_a_lambda_per_step():
    want = columns(rlax.lambda_returns, rewards, discounts, next_values, lams)
    assert_close(rs.lambda_return(rewards, next_values=next_values, gamma=discounts, lam=lams), want)


def test_gae_and_its_gradient():
    def theirs(r, v):
        return columns(rlax.truncated_generalized_advantage_estimation, r, discounts, lams, v)

    want, want_pullback = jax.vjp(theirs, rewards, values)
    got, got_pullback = jax.vjp(lambda r, v: rs.gae(r, v, lam=lams, **ours).advantages, rewards, values)
    assert_close(got, want)
    jax.tree.map(assert_close, got_pullback(q_values), want_pullback(q_values))


@pytest.mark.parametrize(("n", "lam"), [(1, 1.0), (5, LAM), (T + 3, 1.0)])
def test_n_step_return(n, lam):
    want = columns(rlax.n_step_bootstrapped_returns, rewards, discounts, next_values, n=n, lambda_t=lam)
    assert_close(rs.n_step_return(rewards, next_values=next_values, n=n, lam=lam, **ours), want)


def test_n_step_window_rebuilds_the_n_step_return():
    want = columns(rlax.n_step_bootstrapped_returns, rewards, discounts, next_values, n=5)
    returns, factors, steps = map(np.asarray, rs.n_step_window(rewards, n=5, **ours))
    bootstrap = np.take_along_axis(next_values, np.arange(T)[:, None] + steps - 1, 0)
    assert_close(returns + factors * bootstrap, want)


@pytest.mark.parametrize(("lam", "rho_clip", "pg_clip"), [(1.0, 1.0, 1.0), (LAM, 2.0, 0.7)])
@pytest.mark.standard_promotion
def test_vtrace(lam, rho_clip, pg_clip):
    want = columns(
        rlax.vtrace_td_error_and_advantage,
        *(values[:-1], values[1:], rewards, discounts, np.exp(log_ratios)),
        lambda_=lam,
        clip_rho_threshold=rho_clip,
        clip_pg_rho_threshold=pg_clip,
    )
    got = rs.vtrace(
        rewards, values, log_ratios=log_ratios, lam=lam, rho_clip=rho_clip, pg_clip=pg_clip, **ours
    )
    assert_close(got.returns - values[:-1], want.errors)
    assert_close(got.advantages, want.pg_advantage)


def test_off_policy_return_keeps_row_0_of_q_values_and_traces():
    general = rlax.general_off_policy_returns_from_q_and_v
    want = columns(general, q_values[1:], next_values, rewards, discounts, lams[1:])
    got = rs.off_policy_return(rewards, q_values=q_values, next_values=next_values, traces=lams, **ours)
    assert_close(got, want)


def test_retrace():
    arrays = q_values, q_values[1:], next_values, rewards, discounts, log_ratios[1:]
    got = rs.retrace(
        rewards, q_values=q_values, next_values=next_values, log_ratios=log_ratios, lam=LAM, **ours
    )
    assert_close(got - q_values, columns(rlax.retrace_continuous, *arrays, lambda_=LAM))


def test_retrace_with_discrete_actions():
    rng = np.random.default_rng(1)
    q, pi = rng.normal(size=(T + 1, B, ACTIONS)), rng.dirichlet(np.ones(ACTIONS), (T + 1, B))
    a, mu = rng.integers(ACTIONS, size=(T + 1, B)), rng.uniform(0.1, 0.5, (T + 1, B))
    want = columns(
        rlax.retrace, q[:-1], q[1:], a[:-1], a[1:], rewards, discounts, pi[1:], mu[1:], lambda_=LAM
    )
    q_taken, pi_taken = (np.take_along_axis(x, a[..., None], -1)[:-1, :, 0] for x in (q, pi))
    v, ratios = (pi * q).sum(-1)[1:], pi_taken / mu[:-1]
    got = rs.retrace(rewards, q_values=q_taken, next_values=v, log_ratios=np.log(ratios), lam=LAM, **ours)
    assert_close(got - q_taken, want)


@pytest.mark.parametrize(
    "support", [np.linspace(-10, 10, 51), np.linspace(0, 53, 51), np.geomspace(0.1, 20, 51) - 5]
)
def test_categorical_projection_loss_and_gradient(support):
    rng = np.random.default_rng(2)
    support = support.astype(np.float32)
    logits, next_logits = rng.normal(size=(2, T, 51)).astype(np.float32)
    next_probs, returns, factors = jax.nn.softmax(next_logits), 5 * rewards[:, 0], discounts[:, 0]
    atoms = returns[:, None] + factors[:, None] * support
    want = jax.jit(jax.vmap(rlax.categorical_l2_project, (0, 0, None)))(atoms, next_probs, support)
    assert_close(rs.categorical_projection(atoms, next_probs, support), want)

    theirs = jax.jit(jax.vmap(rlax.categorical_td_learning, (None, 0, 0, 0, None, 0)))
    want, pullback = jax.vjp(lambda x: theirs(support, x, returns, factors, support, next_logits), logits)
    loss = jax.grad(rs.categorical_td_loss, has_aux=True)
    gradient, errors = loss(logits, next_probs, returns, factors, support=support)
    assert_close(errors, want)
    assert_close(gradient * T, pullback(np.ones(T, np.float32))[0])
