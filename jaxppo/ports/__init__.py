"""Five PyTorch systems, as presets of ours: see docs/switching.md. The core never imports this.

`systems` has their recipes, `config` and `networks` what their networks need beyond the default
ones, `weights` the reading of their files, and `lusr/` the pre-training of an encoder.
"""
