"""The measurements of Gymnasium's CarRacing-v3 (Oleg Klimov), in its world units and seconds.

Nothing here imports JAX, so that worker processes can use it.
"""

FPS = 50
DT = 1 / FPS
MAX_FRAMES = 1000
FRAME_SIZE = 96

TILE_LENGTH = 3.5
ROAD_HALF_WIDTH = 40 / 6
KERB_WIDTH = 8 / 6
PLAYFIELD = 2000 / 6
GRASS_SQUARE = PLAYFIELD / 20

LAP_REWARD = 1000.0
FRAME_COST = 0.1
OFF_FIELD_REWARD = -100.0

# (steering, gas, brake) for each action of `continuous=False`.
DISCRETE_ACTIONS = ((0, 0, 0), (0.6, 0, 0), (-0.6, 0, 0), (0, 0.2, 0), (0, 0, 0.8))

# Gymnasium draws in a window of this size, whose pixels are the unit of everything below.
WINDOW_WIDTH, WINDOW_HEIGHT = 1000, 800
CAMERA_X, CAMERA_Y = 500, 600
DASHBOARD_TOP = 700
FIRST_ZOOM, FINAL_ZOOM = 0.6, 16.2
# Its smooth scaling rounds down once along each axis.
SCALING_LOSS = 2

# The dashboard: five upright bars (speed, then each wheel), and two level ones (steering, gyro).
BAR_WIDTH = 25
UPRIGHT_LEFT, UPRIGHT_BASE = (125, 175, 200, 225, 250), 780
LEVEL_BASE, LEVEL_TOP, LEVEL_BOTTOM = (500, 750), 720, 760

# How far the car's picture reaches from the camera's point.
CAR_REACH_X, CAR_REACH_Y = 1.6 * FINAL_ZOOM, 2.7 * FINAL_ZOOM
