"""The algorithms, PPO and TD3, and the parts that they share.

`jaxppo.ppo.make` and `jaxppo.td3.make` are the public ways to make them.
"""
