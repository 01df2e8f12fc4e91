"""PettingZoo games, in which each agent is a row of the pool."""
