"""CarRacing-v3: a simulator of it in JAX, and the task of learning it on any backend.

`sim/` is the game itself. `env` offers it as pure functions, and `gymnasium_api` as a Gymnasium
environment. `task/` is what an agent sees of the game, how it drives, and what it is paid.
"""
