"""A trained policy, its score, and a video of it."""
