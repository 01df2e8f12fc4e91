"""The four updates for the models of `cases`, in float64 NumPy, with finite differences."""

from types import SimpleNamespace

import jax
import numpy as np

from rlkit.algorithms import ReplayBuffer
from tests.algorithms.cases import COLUMNS, MOMENTUM, letters


def gradient(f, params, size=1e-6):
    """Central differences of `f` in a dict of arrays."""
    result = {name: np.zeros_like(w) for name, w in params.items()}
    for name, w in params.items():
        for index in np.ndindex(w.shape):
            step = np.zeros_like(w)
            step[index] = size
            rise = f({**params, name: w + step}) - f({**params, name: w - step})
            result[name][index] = rise / (2 * size)
    return result


def norm(tree):
    return np.sqrt(sum(np.sum(x**2) for x in tree.values()))


def stack(rows):
    return SimpleNamespace(**{name: np.array([row[name] for row in rows]) for name in rows[0]})


class Oracle:
    """A learner that starts from the weights of a fresh state."""

    def __init__(self, algo, state):
        self.algo, self.updates = algo, 0
        self.params = {name: np.array(p["w"], np.float64) for name, p in state.params.items()}
        self.velocity, self.seen, self.returns, self.memory = {}, [], [], []

    def run(self, params, x, mask, action=None):
        """The networks on rows of observations."""
        mean, var = (np.mean(self.seen, 0), np.var(self.seen, 0)) if self.seen else (0, 1)
        x = np.clip((x - mean) / np.sqrt(var + 1e-8), -5, 5)
        if "shared" in params:
            x = np.tanh(x @ params["shared"][:-1] + params["shared"][-1])
        y, q = (x @ params[name][:-1] + params[name][-1] for name in ("policy", "value"))
        out = SimpleNamespace()
        if self.algo.model.estimate_q:
            out.probs = np.exp(y) * mask / np.sum(np.exp(y) * mask, 1, keepdims=True)
            out.logs = np.log(np.where(mask, out.probs, 1))
            out.entropy, out.value = -np.sum(out.probs * out.logs, 1), np.sum(out.probs * q, 1)
            if action is not None:
                out.log_prob, out.fitted = (a[np.arange(len(x)), action] for a in (out.logs, q))
            return out
        out.mean, out.std = y[:, :2], np.exp(0.3 * y[:, 2:])
        out.entropy = np.sum(np.log(out.std * np.sqrt(2 * np.pi * np.e)), 1)
        out.value = out.fitted = q[:, 0]
        if action is not None:
            scores = (action - out.mean) / out.std
            out.log_prob = np.sum(-(scores**2) / 2 - np.log(out.std * np.sqrt(2 * np.pi)), 1)
        return out

    def on(self, params, steps):
        return self.run(params, steps.x, steps.mask, steps.action)

    def update(self, data, key):
        """Learn from a trajectory laid out as `COLUMNS`, and return the diagnostics."""
        rows = self._valid_steps(data)
        steps = stack(rows)
        old = self.on(self.params, steps)
        following = self.run(self.params, steps.next_x, steps.next_mask).value
        errors = self._reward(steps.reward) - old.value
        errors += self.algo.gamma * following * ~steps.terminated
        advantage = np.zeros(len(rows))
        for i in reversed(range(len(rows))):
            later = advantage[i + 1] if steps.continues[i] else 0
            advantage[i] = errors[i] + self.algo.gamma * getattr(self.algo, "lam", 0) * later
        steps.target, steps.advantage, steps.fitted = advantage + old.value, advantage, old.fitted
        if getattr(self.algo, "absorbing_terminals", False):
            steps.target[steps.terminated] /= 1 - self.algo.gamma
        if getattr(self.algo, "standardize_advantages", False):
            steps.advantage = (advantage - advantage.mean()) / advantage.std()
        self.memory += rows
        info = getattr(self, "_" + type(self.algo).__name__.lower())(steps, key)
        self.seen += list(steps.x)
        self.updates += 1
        explained = 1 - np.var(steps.target - old.fitted) / np.var(steps.target)
        return info | {"value_mean": old.value.mean(), "explained_variance": explained}

    def _valid_steps(self, data):
        x, mask = data.observation, data.observation
        if isinstance(x, dict):
            x, mask = x["x"], x["action_mask"] != 0
        x, rows = x.astype(np.float64), []
        for b, column in enumerate(COLUMNS):
            running = float(data.running_return[b])
            for t, letter in enumerate(column):
                if letter == "f":
                    continue
                running = data.reward[t, b] + (0 if data.first[t, b] else self.algo.gamma * running)
                self.returns.append(running)
                row = {"x": x[t, b], "mask": mask[t, b], "order": t * len(COLUMNS) + b}
                row |= {"next_x": x[t + 1, b], "next_mask": mask[t + 1, b]}
                row |= {n: getattr(data, n)[t, b] for n in ("action", "log_prob", "reward")}
                row["terminated"] = letter in "xX"
                row["continues"] = letter == "." and column[t + 1 : t + 2] not in ("", "f")
                row["order"] += self.updates * letters(COLUMNS).size
                rows.append(row)
        return rows

    def _reward(self, reward):
        reward = reward / (np.std(self.returns) if self.algo.scale_rewards else np.float64(1))
        bound = self.algo.reward_clip or np.inf
        return np.clip(reward, -bound, bound)

    def _descend(self, slope, optimizer="only"):
        """One clipped step with momentum. An `optimizer` named "value" has the critic's rate."""
        algo = self.algo
        shrink = min(1, (getattr(algo, "max_grad_norm", None) or np.inf) / norm(slope))
        for name in slope:
            rate = algo.learning_rate
            if "value" in (name, optimizer):
                rate = getattr(algo, "value_learning_rate", None) or rate
            if algo.schedule == "linear":
                rate *= 1 - self.updates / algo.schedule_updates
            velocity = shrink * slope[name] + MOMENTUM * self.velocity.get((optimizer, name), 0)
            self.velocity[optimizer, name] = velocity
            self.params = {**self.params, name: self.params[name] - rate * velocity}

    def _step_on(self, parts):
        def loss(params):
            p = parts(params)
            critic = self.algo.value_coef * p["value_loss"]
            return p["policy_loss"] + critic - self.algo.entropy_coef * p["entropy"]

        info, self.gradient = parts(self.params), gradient(loss, self.params)
        self._descend(self.gradient)
        return info

    def _a3c(self, steps, key):
        def parts(params):
            new = self.on(params, steps)
            return {
                "policy_loss": -np.mean(new.log_prob * steps.advantage),
                "value_loss": np.mean((new.fitted - steps.target) ** 2),
                "entropy": new.entropy.mean(),
            }

        return self._step_on(parts) | {"gradient_norm": norm(self.gradient), "staleness": 0}

    def _ppo(self, steps, key):
        clip, reach = self.algo.clip, self.algo.value_clip or np.inf

        def parts(params):
            new = self.on(params, steps)
            ratio = np.exp(new.log_prob - steps.log_prob)
            paid = np.where(steps.advantage > 0, ratio.clip(max=1 + clip), ratio.clip(min=1 - clip))
            near = new.fitted.clip(steps.fitted - reach, steps.fitted + reach)
            worse = np.maximum(abs(new.fitted - steps.target), abs(near - steps.target))
            return {
                "policy_loss": -np.mean(paid * steps.advantage),
                "value_loss": np.mean(worse**2),
                "entropy": new.entropy.mean(),
                "approx_kl": np.mean(ratio - 1 - np.log(ratio)),
                "clip_fraction": np.mean(abs(ratio - 1) > clip),
            }

        epochs = stack([self._step_on(parts) for _ in range(self.algo.epochs)])
        return {name: x.mean() for name, x in vars(epochs).items()}

    def _replaya3c(self, steps, key):
        algo = self.algo
        in_order = sorted(self.memory, key=lambda row: row["order"])
        ring = {i % algo.capacity: row for i, row in enumerate(in_order)}
        rows = ReplayBuffer(np.arange(algo.capacity), np.int32(len(ring)), np.int32(0))
        drawn = [
            rows.sample(k, algo.batch_size) for k in jax.random.split(key, algo.gradient_steps)
        ]
        infos = stack([self._replay(stack([ring[int(i)] for i in each])) for each in drawn])
        return {name: x.mean() for name, x in vars(infos).items()}

    def _replay(self, steps):
        algo, old = self.algo, self.on(self.params, steps)
        reward = self._reward(steps.reward)
        target = reward + algo.gamma * self.run(self.params, steps.next_x, steps.next_mask).value
        ending = reward / (1 - algo.gamma) if algo.absorbing_terminals else reward
        target[steps.terminated] = ending[steps.terminated]
        weight = np.exp(old.log_prob - steps.log_prob).clip(max=algo.max_importance_weight)
        weight = weight if algo.importance_weighting else 1

        def parts(params):
            new = self.on(params, steps)
            return {
                "policy_loss": -np.mean(weight * (target - old.value) * new.log_prob),
                "value_loss": np.mean(weight * (new.fitted - target) ** 2),
                "entropy": new.entropy.mean(),
                "importance_weight": np.mean(weight),
            }

        info = parts(self.params)
        losses = {
            "policy": lambda p: parts(p)["policy_loss"] - algo.entropy_coef * parts(p)["entropy"],
            "value": lambda p: parts(p)["value_loss"],
        }
        slopes = {head: gradient(loss, self.params) for head, loss in losses.items()}
        for head, slope in slopes.items():
            self._descend({name: slope[name] for name in slope if name in (head, "shared")}, head)
        return info

    def _trpo(self, steps, key):
        algo, start, old = self.algo, self.params["policy"], self.on(self.params, steps)

        def moved(step):
            return self.on({**self.params, "policy": start + step.reshape(start.shape)}, steps)

        def gain(step):
            new = moved(step)
            ratio = np.exp(new.log_prob - steps.log_prob)
            return np.mean(ratio * steps.advantage + algo.entropy_coef * new.entropy)

        def kl(step):
            new = moved(step)
            if algo.model.estimate_q:
                return np.sum(old.probs * (old.logs - new.logs), 1).mean()
            spread = (old.std**2 + (old.mean - new.mean) ** 2) / new.std**2
            return np.sum(np.log(new.std / old.std) + (spread - 1) / 2, 1).mean()

        zero, axes = np.zeros(start.size), 1e-4 * np.eye(start.size)
        slope = gradient(lambda p: gain(p["step"]), {"step": zero})["step"]
        fisher = [[kl(a + b) - kl(a - b) - kl(b - a) + kl(-a - b) for a in axes] for b in axes]
        matrix = np.array(fisher) / 4e-8 + algo.damping * np.eye(start.size)
        # After k steps, conjugate gradient has the best solution in the span of g, Ag, ...
        basis = np.eye(start.size)
        if algo.cg_iterations < start.size:
            powers = [np.linalg.matrix_power(matrix, k) for k in range(algo.cg_iterations)]
            basis = np.stack([power @ slope for power in powers], 1)
        x = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ slope)
        full = x * np.sqrt(2 * algo.max_kl / (x @ matrix @ x))
        fractions = 0.5 ** np.arange(algo.max_backtracks + 1)
        passing = [
            f for f in fractions if kl(f * full) <= algo.max_kl and gain(f * full) >= gain(zero)
        ]
        size = max(passing, default=0)
        info = {"step_size": size, "kl": kl(size * full), "entropy": old.entropy.mean()}
        info["improvement"] = gain(size * full) - gain(zero)
        info["backtracks"] = -np.log2(size) if size else algo.max_backtracks
        info["residual"] = np.linalg.norm(slope - matrix @ x) / np.linalg.norm(slope)

        def error(critic):
            return np.mean((self.on({**self.params, **critic}, steps).fitted - steps.target) ** 2)

        errors = []
        for _ in range(algo.value_epochs):
            errors.append(error({}))
            self._descend(gradient(error, {"value": self.params["value"]}))
        self.params = {**self.params, "policy": start + size * full.reshape(start.shape)}
        return info | {"value_loss": np.mean(errors)}
