"""Gymnasium's CarRacing-v3 in JAX: the same tracks, car, rewards and picture, without Box2D.

The functions are pure and, but for `track_pool`, written for one car: batch them with `vmap`.
Each module builds only on those above it.

    constants    The game's measurements.
    camera       How the window maps to the world and to a frame's pixels.
    domains      Other colour schemes for the same game.
    track        Random numbers to a centre line, and that to look-up tables (`Tracks`).
    dynamics     The `Car`, and one frame of its physics.
    dashboard    The bars and the score under the picture.
    rules        A `Race`, which is a car on a track: contacts, rewards and endings.
    render       A `Race` to pixels, at any size.
    track_pool   Tracks made ahead of time, so that a reset is a look-up.

An episode is `track.random_outline`, `track.build` and `rules.start`, then `rules.advance` for
each frame and `render.frame` for those that are looked at. `car_racing.env` puts these together.

The first three modules import no JAX, so that worker processes can use them.

Lengths are in Gymnasium's world units, and angles in radians, anticlockwise. At angle 0 a car or a
road points along +y, so at angle a, (cos a, sin a) points to its right and (-sin a, cos a) ahead.
"""
