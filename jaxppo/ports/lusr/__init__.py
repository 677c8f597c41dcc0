"""Pre-training an encoder that sees the same road in every visual domain (LUSR; Xing et al., 2021).

`frames` has what it learns from, `autoencoder` and `vae` the networks and their loss, and `fitting`
the loop. `python -m jaxppo.pretrain` runs them.
"""
