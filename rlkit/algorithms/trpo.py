"""Trust region policy optimisation (Schulman et al., 2015)."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import DISCOUNTS
from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.policy_gradient import ENTROPY_HELP, PolicyGradient, usual_entropy_coef
from rlkit.algorithms.common.sgd import fit_critic
from rlkit.algorithms.common.validation import refuse_idle
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.distributions import Distribution
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.optim import TrustRegionInfo, trust_region_step
from rlkit.trajectory import Trajectory

_REPORTED = ("kl", "step_size", "backtracks", "refusal", "improvement", "residual")


@jax.jit
def trpo_update(
    trpo: "TRPO", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Maximise mean(ratio * advantage + entropy_coef * entropy) within `max_kl`; fit the critic."""
    batch = trpo.prepare(state, trajectory)
    actor, step = trust_region_step(
        batch.on_chunks(trpo.surrogate),
        batch.policy,
        state.params["policy"],
        **trpo.trust_region(state, batch, key),
    )
    critic, opt_state, value_loss = fit_critic(
        trpo, state, batch, key, epochs=trpo.value_epochs, minibatch_size=trpo.value_minibatch_size
    )
    diagnostics = trpo.diagnostics(state, batch, step)
    state, outcome = commit(
        state,
        batch.experience,
        gradient=(step.gradient_norm, step.residual),
        loss=(step.gain, value_loss),
        params={**state.params, "policy": actor, "value": critic},
        opt_state=opt_state,
    )
    return state, Info.of(diagnostics, {"value_loss": value_loss}, outcome)


class TRPO(PolicyGradient):
    """TRPO with GAE. `learning_rate` and `optimizer` are the critic's.

    Example:
        >>> import rlkit
        >>> env = rlkit.envs.make("CartPole-v1")
        >>> trpo = TRPO(rlkit.actor_critic(env.observation_space, env.action_space))
        >>> trpo.replace(max_kl=0.03).max_kl
        0.03
    """

    # A natural step is free to change the policy at any state that its batch lacks. Few
    # environments with long rollouts show it more of an episode.
    default_num_envs = 8
    search_space: ClassVar = {"gamma": DISCOUNTS, "lam": (0.8, 1.0), "max_kl": (0.01, 0.08, "log")}

    learning_rate: float = setting(default=1e-3, help="learning rate of the critic")
    schedule: Any = setting(
        default="linear", help="schedule of max_kl and of the critic's learning rate"
    )
    max_kl: float = setting(
        default=0.03, above=0, help="largest mean KL divergence of a policy step"
    )
    final_max_kl: float | None = setting(
        default=0.002, above=0, help="what max_kl falls to under a linear or cosine schedule"
    )
    entropy_coef: float = setting(
        default=None, derive=usual_entropy_coef, at_least=0, help=ENTROPY_HELP
    )
    damping: float = setting(default=0.03, at_least=0, help="damping of the Fisher matrix")
    fisher_fraction: float = setting(
        default=1.0,
        above=0,
        at_most=1,
        static=True,
        help="share of each batch that the Fisher products read",
    )
    cg_iterations: int = setting(
        default=10,
        at_least=1,
        at_most=LIMITS["iterations"],
        help="iterations of conjugate gradient",
    )
    max_backtracks: int = setting(
        default=10,
        at_least=0,
        at_most=LIMITS["iterations"],
        help="most halvings of a step in the line search",
    )
    value_epochs: int = setting(
        default=10,
        at_least=0,
        at_most=LIMITS["iterations"],
        help="passes of the critic over each batch",
    )
    value_minibatch_size: int = setting(
        default=256, at_least=1, help="steps in a minibatch of the critic"
    )
    precision: str = setting(
        default="highest",
        choices=("default", "high", "highest"),
        help="precision of the policy step's matrix products",
    )

    update = trpo_update

    def check(self) -> None:
        super().check()
        if self.schedule == "constant" and self.final_max_kl is not None:
            refuse_idle(self, "final_max_kl", 'with schedule="constant"')
            self.assign(final_max_kl=None)
        if self.model.is_shared:
            raise InputError(
                f"{type(self).__name__} cannot use a shared torso: fitting the critic would move "
                'the policy out of its trust region. Use value_network="copy"'
            )

    @property
    def has_chosen_schedule(self) -> bool:
        has_chosen_end = self.final_max_kl not in (None, type(self).final_max_kl)
        return has_chosen_end or super().has_chosen_schedule

    def surrogate(self, policy: Distribution, steps: Steps) -> Array:
        """What the policy's step maximises."""
        ratio = jnp.exp(steps.log_ratio(policy))
        return steps.mean(ratio * steps.advantage + self.entropy_coef * policy.entropy())

    def warmup_paces(self, state: LearnerState) -> dict[str, Array]:
        """A warm start shrinks the trust region, so the whole of each step is kept."""
        return {}

    def max_kl_at(self, updates: Array) -> Any:
        """The size of the trust region after `updates` updates."""
        if self.final_max_kl is None:
            return self.max_kl
        final = jnp.minimum(self.final_max_kl, self.max_kl)
        return final + self.learning_rate_at(updates, self.max_kl - final)

    def trust_region(self, state: LearnerState, batch: Batch, key: Array) -> dict[str, Any]:
        """The keyword arguments of `trust_region_step` for a batch."""
        return {
            # The KL grows with the square of a step.
            "max_kl": self.max_kl_at(state.updates) * self.warmup_pace(state) ** 2,
            "damping": self.damping,
            "cg_iterations": self.cg_iterations,
            "max_backtracks": self.max_backtracks,
            "precision": self.precision,
            "fisher_rows": batch.cut.sample(jax.random.fold_in(key, 1), self.fisher_fraction),
            **batch.blocks(),
        }

    def diagnostics(self, state: LearnerState, batch: Batch, step: TrustRegionInfo) -> Parts:
        """The info's fields about the policy, from the state before the update."""
        with jax.default_matmul_precision(self.precision):  # so that it shares the step's pass
            entropy = batch.mean(lambda steps: steps.mean(steps.policy(state.params).entropy()))
        return {name: getattr(step, name) for name in _REPORTED} | {"entropy": entropy}
