"""The parts that updates are composed of. `rlkit.algorithms` exports the public ones."""
