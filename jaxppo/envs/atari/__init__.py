"""The family of Atari games, with the preprocessing of Mnih et al. (2015)."""
