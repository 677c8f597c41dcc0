"""The measurements of Gymnasium's CarRacing-v3 (Oleg Klimov), in its world units and seconds.

Nothing here imports JAX, so that worker processes can use it.
"""

FPS = 50
DT = 1 / FPS  # the seconds that one frame lasts
MAX_FRAMES = 1000  # an episode is truncated after this many
FRAME_SIZE = 96  # the height and width of an observation, in pixels

TILE_LENGTH = 3.5
ROAD_HALF_WIDTH = 40 / 6
KERB_WIDTH = 8 / 6
PLAYFIELD = 2000 / 6  # from the centre of the square field to its edge
GRASS_SQUARE = PLAYFIELD / 20  # the side of one of the lighter patches on the field

LAP_REWARD = 1000.0  # shared equally among a track's tiles
FRAME_COST = 0.1
OFF_FIELD_REWARD = -100.0

# (steering, gas, brake) for each action of `continuous=False`.
DISCRETE_ACTIONS = (
    (0, 0, 0),  # coast
    (0.6, 0, 0),  # right
    (-0.6, 0, 0),  # left
    (0, 0.2, 0),  # gas
    (0, 0, 0.8),  # brake
)

# Gymnasium draws in a window of this size and scales that down to a frame. Everything below is in
# the window's pixels, from its top left corner.
WINDOW_WIDTH, WINDOW_HEIGHT = 1000, 800
CAMERA_X, CAMERA_Y = 500, 600  # where the car appears
DASHBOARD_TOP = 700
FIRST_ZOOM, FINAL_ZOOM = 0.6, 16.2  # window pixels per world unit
# The levels, of 255, that a colour loses: pygame's scaling rounds down once along each axis.
SCALING_LOSS = 2

# The dashboard's five upright bars (speed, then each wheel's spin) grow up from a common base.
BAR_WIDTH = 25
UPRIGHT_LEFT = 125, 175, 200, 225, 250
UPRIGHT_BASE = 780
# Its two level bars (steering angle, yaw rate) grow left or right, each from its own column.
LEVEL_BASE = 500, 750
LEVEL_TOP, LEVEL_BOTTOM = 720, 760

# How far the car's picture reaches from the camera's point.
CAR_REACH_X, CAR_REACH_Y = 1.6 * FINAL_ZOOM, 2.7 * FINAL_ZOOM
