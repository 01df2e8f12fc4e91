"""The largest sizes that rlkit takes. Each is far above real use, and refuses a slip at once."""

LIMITS = {
    "steps": 2**63 - 1,
    "width": 65_536,  # of a layer, or a convolution's channels
    "layers": 100,
    "iterations": 10_000,  # epochs, gradient steps, conjugate gradient, backtracks
    "batch": 2**24,  # steps in a minibatch, or minibatches in an epoch
    "capacity": 2**30,  # of a replay buffer, learning_starts and target_period
    "n_step": 100,  # or frames in a stack
    "sequence": 10_000,  # replayed steps, and those before them or until a goal
    "episodes": 100_000,
    "table bytes": 2**31,  # of a file of logs
    "table cells": 2**28,  # in the columns that are read
    "host environments": 16_384,
    "workers": 1_024,  # processes or threads
    "runs": 1_000_000,
    "key length": 200,  # of a `Dict` space's key
}
