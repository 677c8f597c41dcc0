"""The car: Box2D's hull and four jointed wheels, solved as the one rigid body that they act as."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxppo.envs.car_racing.constants import DT

# Front left, front right, rear left, rear right. The car faces +y.
WHEEL_X = np.array([-1.1, 1.1, -1.1, 1.1], np.float32)
WHEEL_Y = np.array([1.6, 1.6, -1.64, -1.64], np.float32)
FRONT = np.array([1, 1, 0, 0], np.float32)
WHEEL_HALF_WIDTH, WHEEL_RADIUS = 0.28, 0.54

HULL_MASS, HULL_INERTIA, HULL_CENTRE_Y = 7.06, 18.2122, -0.082531
WHEEL_MASS, WHEEL_YAW_INERTIA = 0.06048, 0.0074592
MASS = HULL_MASS + 4 * WHEEL_MASS
CENTRE_Y = (HULL_MASS * HULL_CENTRE_Y + WHEEL_MASS * float(WHEEL_Y.sum())) / MASS
WHEEL_ORBIT_INERTIA = WHEEL_MASS * float(np.sum(WHEEL_X**2 + (WHEEL_Y - CENTRE_Y) ** 2))
INERTIA = HULL_INERTIA + WHEEL_ORBIT_INERTIA + 4 * WHEEL_YAW_INERTIA

ENGINE_POWER = 40_000.0
WHEEL_SPIN_INERTIA = 1.6
STALL_SPIN = 5  # bounds the torque of a wheel at rest
GAS_RAMP = 0.1
BRAKE_RATE, BRAKE_LOCK = 15.0, 0.9
TYRE_STIFFNESS = 82.0
ROAD_GRIP, GRASS_GRIP = 400.0, 240.0
STEERING_GAIN, STEERING_RATE, STEERING_LOCK = 50.0, 3.0, 0.4
JOINT_SLOP = math.radians(2)
TOP_SPEED = 2 / DT


class Car(NamedTuple):
    """Positions and velocities are those of the centre of mass, in the world's axes."""

    x: Array
    y: Array
    angle: Array
    vx: Array
    vy: Array
    yaw_rate: Array
    gas: Array
    steering: Array  # the front wheels' angle to the hull
    steering_rate: Array
    wheel_vx: Array  # [4]
    wheel_vy: Array  # [4]
    spin: Array  # [4], rad/s
    phase: Array  # [4], how far each wheel has rolled


def rotate(angle: ArrayLike, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return cos * x - sin * y, sin * x + cos * y


def origin(car: Car) -> tuple[Array, Array]:
    """The hull's reference point, which the camera follows."""
    return car.x + jnp.sin(car.angle) * CENTRE_Y, car.y - jnp.cos(car.angle) * CENTRE_Y


def wheel_poses(car: Car) -> tuple[Array, Array, Array, Array]:
    """Each wheel's x, y, and the cosine and sine of its angle."""
    arm_x, arm_y = rotate(car.angle, WHEEL_X, WHEEL_Y - CENTRE_Y)
    front = car.angle + car.steering
    cos = jnp.where(FRONT, jnp.cos(front), jnp.cos(car.angle))
    sin = jnp.where(FRONT, jnp.sin(front), jnp.sin(car.angle))
    return car.x + arm_x, car.y + arm_y, cos, sin


def place(x: Array, y: Array, heading: Array) -> Car:
    """A car at rest.

    Gymnasium sets the wheels down as if the heading were 0. The joints then pull them into place,
    which turns the hull a little the other way.
    """
    recoil = jnp.sin(heading) * WHEEL_ORBIT_INERTIA / INERTIA
    offset_x, offset_y = rotate(heading, 0.0, CENTRE_Y)
    zero, zeros = jnp.zeros(()), jnp.zeros(4)
    pose = x + offset_x, y + offset_y, heading - recoil
    return Car(*pose, zero, zero, zero, zero, recoil, zero, zeros, zeros, zeros, zeros)


def drive(car: Car, action: Array, on_road: Array) -> Car:
    """One frame. `action` is (steering, gas, brake); `on_road` says which wheels have grip."""
    gas = jnp.minimum(jnp.clip(action[1], 0, 1), car.gas + GAS_RAMP)
    spin = _power_and_brake(car.spin, gas, action[2])
    force_x, force_y, traction = _tyre_forces(car, spin, on_road)
    steering, steering_rate = _steer(car.steering, -action[0])

    # The joints leave one rigid motion, with the momentum that the five bodies had between them.
    arm_x, arm_y = rotate(car.angle, WHEEL_X, WHEEL_Y - CENTRE_Y)
    push_x = WHEEL_MASS * (car.wheel_vx - car.vx) + DT * force_x
    push_y = WHEEL_MASS * (car.wheel_vy - car.vy) + DT * force_y
    momentum = (INERTIA - WHEEL_ORBIT_INERTIA) * car.yaw_rate
    momentum += _total(arm_x * push_y - arm_y * push_x)
    momentum += 2 * WHEEL_YAW_INERTIA * (car.steering_rate - steering_rate)
    vx, vy = car.vx + _total(push_x) / MASS, car.vy + _total(push_y) / MASS
    yaw_rate = momentum / INERTIA

    wheel_vx, wheel_vy = _limit(vx - yaw_rate * arm_y, vy + yaw_rate * arm_x, TOP_SPEED)
    vx, vy = _limit(vx, vy, TOP_SPEED)
    return Car(
        x=car.x + DT * vx,
        y=car.y + DT * vy,
        angle=car.angle + DT * yaw_rate,
        vx=vx,
        vy=vy,
        yaw_rate=yaw_rate,
        gas=gas,
        steering=steering,
        steering_rate=steering_rate,
        wheel_vx=wheel_vx,
        wheel_vy=wheel_vy,
        spin=spin - DT * traction * WHEEL_RADIUS / WHEEL_SPIN_INERTIA,
        phase=car.phase + DT * spin,
    )


def _total(per_wheel: Array) -> Array:
    return per_wheel[0] + per_wheel[1] + per_wheel[2] + per_wheel[3]


def _limit(x: Array, y: Array, most: Array | float) -> tuple[Array, Array]:
    scale = most / jnp.maximum(jnp.sqrt(x * x + y * y), most)
    return x * scale, y * scale


def _power_and_brake(spin: Array, gas: Array, brake: Array) -> Array:
    push = (1 - FRONT) * gas * (DT * ENGINE_POWER / WHEEL_SPIN_INERTIA)
    spin += push / (jnp.abs(spin) + STALL_SPIN)
    slowing = BRAKE_RATE * jnp.maximum(brake, 0)
    # 0.9 as a float32 is just under the float64 that Gymnasium compares it with.
    return jnp.where(brake > BRAKE_LOCK, 0, spin - jnp.clip(spin, -slowing, slowing))


def _tyre_forces(car: Car, spin: Array, on_road: Array) -> tuple[Array, Array, Array]:
    """The force on each wheel in the world's axes, and its part along the wheel."""
    _, _, cos, sin = wheel_poses(car)
    slip_along = spin * WHEEL_RADIUS - (cos * car.wheel_vy - sin * car.wheel_vx)
    slip_across = -(cos * car.wheel_vx + sin * car.wheel_vy)
    grip = jnp.where(on_road, ROAD_GRIP, GRASS_GRIP)
    along, across = _limit(TYRE_STIFFNESS * slip_along, TYRE_STIFFNESS * slip_across, grip)
    return cos * across - sin * along, sin * across + cos * along, along


def _steer(angle: Array, target: Array) -> tuple[Array, Array]:
    """The joint stops only once it is past its lock, and is then pulled back to within the slop."""
    rate = jnp.clip(STEERING_GAIN * (target - angle), -STEERING_RATE, STEERING_RATE)
    locked = jnp.abs(angle) >= STEERING_LOCK
    rate = jnp.where(locked & (rate * angle > 0), 0, rate)
    furthest = jnp.where(locked, STEERING_LOCK + JOINT_SLOP, jnp.inf)
    return jnp.clip(angle + DT * rate, -furthest, furthest), rate
