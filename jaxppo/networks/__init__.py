"""The default networks, and the layers that they are made of.

A network is a torso, which turns observations into features; hidden layers; and heads. `config`
has the settings, and `architecture` puts the parts together from them. `conv` and `dense` are
ordinary layers, whose fast paths for a CPU are in `cpu/`.
"""
