"""CarRacing as a task: observations, controls and rewards, the same on every backend."""
