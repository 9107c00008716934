"""`solver.tensor` and `examples/ppo/ppo.tensor` in JAX, each as one jitted function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, nn, random

Tree = dict[str, Array]
State = tuple[Array, Array, Array, Array]

TOLERANCE = 1e-4


def solve(f: Callable[[Array], Array], y: Array, end: float, most: int | None = None) -> Array:
    def step(state: State) -> State:
        t, h, y, k1 = state
        h = jnp.minimum(h, end - t)
        k2 = f(y + 0.5 * h * k1)
        k3 = f(y + 0.75 * h * k2)
        after = y + h * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
        k4 = f(after)
        error = h * (-5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 1 / 8 * k4)
        ratio = lax.stop_gradient(jnp.square(error / (TOLERANCE * (1 + jnp.abs(y)))).mean())
        t, y, k1 = jax.tree.map(partial(jnp.where, ratio <= 1), (t + h, after, k4), (t, y, k1))
        return t, h * jnp.clip(0.9 * ratio ** (-1 / 6), 0.2, 5.0), y, k1

    start = (jnp.float32(0), jnp.float32(0.01), y, f(y))
    if most is None:
        return lax.while_loop(lambda state: state[0] < end, step, start)[2]
    # JAX has no gradient of a `while_loop`. The nearest is a scan whose later steps are skipped.
    bounded = jax.checkpoint(lambda state, _: (lax.cond(state[0] < end, step, lambda same: same, state), None))
    return lax.scan(bounded, start, length=most)[0][2]


def van_der_pol(y: Array) -> Array:
    return jnp.stack([y[1], 2 * (1 - y[0] ** 2) * y[1] - y[0]])


def oscillator(y: Array) -> Array:
    return solve(van_der_pol, y, 20.0)


def ensemble(y: Array) -> Array:
    return jax.vmap(lambda row: solve(van_der_pol, row, 5.0))(y)


def neural(y: Array, up: Array, down: Array, most: int | None = None) -> Array:
    return solve(lambda y: jnp.tanh(y @ up.T) @ down.T, y, 2.0, most)


def neural_gradient(y: Array, up: Array, down: Array) -> Array:
    return jax.grad(lambda up: jnp.square(neural(y, up, down, 256)).sum())(up)


ENVIRONMENTS, STEPS, EPOCHS, BATCHES, HORIZON = 16, 128, 4, 4, 500
LEARNING_RATE, DISCOUNT, LAMBDA, CLIP = 2.5e-3, 0.99, 0.95, 0.2


def new_cart(key: Array) -> tuple[Array, Array]:
    """What is observed, and the steps so far."""
    return random.uniform(key, (4,), minval=-0.05, maxval=0.05), jnp.float32(0)


def push(seen: Array, right: Array) -> Array:
    _, speed, angle, spin = seen
    gravity, mass, pole_mass, half_length, seconds = 9.8, 1.1, 0.1, 0.5, 0.02
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    drive = (jnp.where(right, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin) / mass
    turn = (gravity * sin - cos * drive) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
    return seen + seconds * jnp.stack([speed, drive - pole_mass * half_length * turn * cos / mass, spin, turn])


def has_fallen(seen: Array) -> Array:
    return (jnp.abs(seen[0]) > 2.4) | (jnp.abs(seen[2]) > 12 * jnp.pi / 180)


def net(agent: Tree, name: str, x: Array) -> Array:
    def linear(layer: str, x: Array) -> Array:
        return x @ agent[f"{name}.{layer}.weight"].T + agent[f"{name}.{layer}.bias"]

    return linear("last", jnp.tanh(linear("second", jnp.tanh(linear("first", x)))))[..., 0]


def act(agent: Tree, seen: Array, key: Array) -> Array:
    return random.uniform(key) < nn.sigmoid(net(agent, "actor", seen))


def log_probability(agent: Tree, seen: Array, right: Array) -> Array:
    logit = net(agent, "actor", seen)
    return nn.log_sigmoid(jnp.where(right, logit, -logit))


def loss(agent: Tree, seen: Array, right: Array, before: Array, advantage: Array, target: Array) -> Array:
    advantage = (advantage - advantage.mean()) / (advantage.std(ddof=1) + 1e-8)
    ratio = jnp.exp(log_probability(agent, seen, right) - before)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    return 0.5 * jnp.square(net(agent, "critic", seen) - target).mean() - gain.mean()


def roll_out(agent: Tree, carts: Any, key: Array) -> Any:
    def step(cart: tuple[Array, Array], keys: Array) -> Any:
        seen, age = cart
        right = act(agent, seen, keys[0])
        after = push(seen, right), age + 1
        fell = has_fallen(after[0])
        done = fell | (after[1] >= HORIZON)
        return jax.tree.map(partial(jnp.where, done), new_cart(keys[1]), after), (seen, right, done, fell, after[1])

    return lax.scan(jax.vmap(step), carts, random.split(key, (STEPS, ENVIRONMENTS, 2)))


def advantages(values: Array, last: Array, done: Array, fell: Array) -> Array:
    def step(carry: tuple[Array, Array], row: tuple[Array, Array, Array]) -> Any:
        (advantage, ahead), (value, done, fell) = carry, row
        surprise = (1 - DISCOUNT) + DISCOUNT * jnp.where(fell, 0, jnp.where(done, value, ahead)) - value
        advantage = surprise + jnp.where(done, 0, DISCOUNT * LAMBDA * advantage)
        return (advantage, value), advantage

    return lax.scan(step, (jnp.zeros_like(last), last), (values, done, fell), reverse=True)[1]


def adam(learner: Any, grads: Tree, lr: Array) -> Any:
    agent, steps, m, v = learner
    scale = jnp.minimum(0.5 / (jnp.sqrt(sum(jnp.square(g).sum() for g in grads.values())) + 1e-6), 1)
    m = {name: 0.9 * m[name] + 0.1 * scale * g for name, g in grads.items()}
    v = {name: 0.999 * v[name] + 0.001 * jnp.square(scale * g) for name, g in grads.items()}
    first, second = 1 - 0.9 ** (steps + 1), 1 - 0.999 ** (steps + 1)
    agent = {name: p - lr * m[name] / first / (jnp.sqrt(v[name] / second) + 1e-5) for name, p in agent.items()}
    return agent, steps + 1, m, v


def train(agent: Tree, key: Array, updates: int) -> tuple[Tree, Any]:
    def update(carry: Any, own: tuple[Array, Array]) -> Any:
        (learner, carts), (number, keys) = carry, own
        agent = learner[0]
        carts, (seen, right, done, fell, age) = roll_out(agent, carts, keys[0])
        values = net(agent, "critic", seen)
        advantage = advantages(values, net(agent, "critic", carts[0]), done, fell)
        samples = (seen, right, log_probability(agent, seen, right), advantage, advantage + values)
        lr = LEARNING_RATE * (1 - number / updates)

        def learn(learner: Any, rows: Array) -> Any:
            batch = (each.reshape(-1, *each.shape[2:])[rows] for each in samples)
            return adam(learner, jax.grad(loss)(learner[0], *batch), lr), None

        def epoch(learner: Any, key: Array) -> Any:
            return lax.scan(learn, learner, random.permutation(key, ENVIRONMENTS * STEPS).reshape(BATCHES, -1))

        learner = lax.scan(epoch, learner, keys[1:])[0]
        return (learner, carts), (jnp.where(done, age, 0).sum(), done.sum())

    first, rest = random.split(key)
    zeros = jax.tree.map(jnp.zeros_like, agent)
    start = (agent, jnp.float32(0), zeros, zeros), jax.vmap(new_cart)(random.split(first, ENVIRONMENTS))
    (learner, _), history = lax.scan(update, start, (jnp.arange(updates), random.split(rest, (updates, 1 + EPOCHS))))
    return learner[0], history


def score(agent: Tree, key: Array) -> Array:
    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        seen, age, key = state
        own, key = random.split(key)
        return push(seen, act(agent, seen, own)), age + 1, key

    def episode(keys: Array) -> Array:
        start = (*new_cart(keys[0]), keys[1])
        return lax.while_loop(lambda state: ~has_fallen(state[0]) & (state[1] < HORIZON), step, start)[1]

    return jax.vmap(episode)(random.split(key, (100, 2))).mean()
