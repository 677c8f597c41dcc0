"""The car: Box2D's hull and four jointed wheels, solved as the one rigid body that they act as.

Box2D's iterative solver holds the wheels to the hull so tightly that it need not be run. A frame
adds the tyres' impulses to the momentum of the five bodies, and takes the rigid motion that has
that momentum. The engine, brakes and tyres are those of Gymnasium's `car_dynamics.py`.

Arrays of shape [4] are in the order front left, front right, rear left, rear right.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxppo.envs.car_racing.sim.constants import DT

# The wheels' centres in the hull's axes, where +x is right and +y is ahead.
WHEEL_X = np.array([-1.1, 1.1, -1.1, 1.1], np.float32)
WHEEL_Y = np.array([1.6, 1.6, -1.64, -1.64], np.float32)
FRONT = np.array([1, 1, 0, 0], np.float32)  # the front wheels steer, and the rear ones drive
WHEEL_HALF_WIDTH, WHEEL_RADIUS = 0.28, 0.54

# What Box2D derives from the polygons and their densities. Inertias are about the vertical axis.
HULL_MASS, HULL_INERTIA, HULL_CENTRE_Y = 7.06, 18.2122, -0.082531
WHEEL_MASS, WHEEL_YAW_INERTIA = 0.06048, 0.0074592
# The same for the whole car. The wheels' orbit is their term of the parallel-axis theorem.
MASS = HULL_MASS + 4 * WHEEL_MASS
CENTRE_Y = (HULL_MASS * HULL_CENTRE_Y + WHEEL_MASS * float(WHEEL_Y.sum())) / MASS
WHEEL_ORBIT_INERTIA = WHEEL_MASS * float(np.sum(WHEEL_X**2 + (WHEEL_Y - CENTRE_Y) ** 2))
INERTIA = HULL_INERTIA + WHEEL_ORBIT_INERTIA + 4 * WHEEL_YAW_INERTIA

ENGINE_POWER = 40_000.0  # at each rear wheel
WHEEL_SPIN_INERTIA = 1.6  # about the axle
STALL_SPIN = 5  # bounds the torque of a wheel at rest
GAS_RAMP = 0.1  # the most that the throttle opens in a frame; it closes at once
BRAKE_RATE = 15.0  # the rad/s of spin that a frame takes off, per unit of brake
BRAKE_LOCK = 0.9  # braking this hard stops the wheels dead
TYRE_STIFFNESS = 82.0  # force per unit of slip velocity
ROAD_GRIP, GRASS_GRIP = 400.0, 240.0  # the most force that a tyre can pass on
STEERING_GAIN = 50.0  # the steering motor's rad/s, per radian from its target
STEERING_RATE = 3.0  # its top speed, in rad/s
STEERING_LOCK = 0.4  # the joint's limit to either side, in radians
JOINT_SLOP = math.radians(2)  # how far Box2D lets a joint rest beyond its limit
TOP_SPEED = 2 / DT  # Box2D moves no body more than 2 units in a step


class Car(NamedTuple):
    """This is the physical state of one car. Positions and velocities are in the world's axes.

    Checkpoints store the fields by name.
    """

    x: Array  # of the centre of mass
    y: Array
    angle: Array  # of the hull
    vx: Array  # of the centre of mass
    vy: Array
    yaw_rate: Array  # rad/s
    gas: Array  # the throttle, from 0 to 1
    steering: Array  # the front wheels' angle to the hull, positive to the left
    steering_rate: Array  # rad/s
    wheel_vx: Array  # [4]: kept apart, since Box2D limits each body's speed by itself
    wheel_vy: Array  # [4]
    spin: Array  # [4]: about the axle, in rad/s
    phase: Array  # [4]: how far each wheel has rolled, in radians, for drawing its stripe


class WheelPoses(NamedTuple):
    """These say where the wheels are in the world and which way they point. Each field is [4]."""

    x: Array
    y: Array
    cos: Array  # of the wheel's angle
    sin: Array


class _TyreForces(NamedTuple):
    x: Array  # [4], in the world's axes
    y: Array  # [4]
    traction: Array  # [4]: the part along the wheel, which also acts against its spin


def rotate(angle: ArrayLike, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Turn the vectors (x, y) anticlockwise by `angle`. The arguments broadcast together."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return cos * x - sin * y, sin * x + cos * y


def origin(car: Car) -> tuple[Array, Array]:
    """Find the x and y of the hull's reference point, which the camera and the rules follow."""
    return car.x + jnp.sin(car.angle) * CENTRE_Y, car.y - jnp.cos(car.angle) * CENTRE_Y


def wheel_poses(car: Car) -> WheelPoses:
    """Place the four wheels in the world, with the front ones turned by the steering."""
    arm_x, arm_y = _lever_arms(car)
    front_angle = car.angle + car.steering
    cos = jnp.where(FRONT, jnp.cos(front_angle), jnp.cos(car.angle))
    sin = jnp.where(FRONT, jnp.sin(front_angle), jnp.sin(car.angle))
    return WheelPoses(x=car.x + arm_x, y=car.y + arm_y, cos=cos, sin=sin)


def place(x: Array, y: Array, heading: Array) -> Car:
    """Set a car down at rest, with its `origin` at (x, y). The arguments are scalars.

    Gymnasium sets the wheels down as if the heading were 0. The joints then pull them into place,
    which turns the hull a little the other way.
    """
    recoil = jnp.sin(heading) * WHEEL_ORBIT_INERTIA / INERTIA
    offset_x, offset_y = rotate(heading, 0.0, CENTRE_Y)
    zero, zero_per_wheel = jnp.zeros(()), jnp.zeros(4)
    return Car(
        x=x + offset_x,
        y=y + offset_y,
        angle=heading - recoil,
        vx=zero,
        vy=zero,
        yaw_rate=zero,
        gas=zero,
        steering=recoil,  # the front wheels do not turn with the hull
        steering_rate=zero,
        wheel_vx=zero_per_wheel,
        wheel_vy=zero_per_wheel,
        spin=zero_per_wheel,
        phase=zero_per_wheel,
    )


def drive(car: Car, action: Array, on_road: Array) -> Car:
    """Advance a car by one frame, with semi-implicit Euler integration as in Box2D.

    Args:
        car: the state before the frame.
        action: [3]; steering from -1 (left) to 1 (right), then gas and brake from 0 to 1.
        on_road: bool [4]; which wheels have the road's grip, and not the grass's.

    Returns:
        The state after the frame.
    """
    gas = jnp.minimum(jnp.clip(action[1], 0, 1), car.gas + GAS_RAMP)
    spin = _power_and_brake(car.spin, gas, brake=action[2])
    force = _tyre_forces(car, spin, on_road)
    steering, steering_rate = _steer(car.steering, target=-action[0])

    # The joints leave one rigid motion, with the momentum that the five bodies had between them.
    # A wheel brings its tyre's impulse, and the momentum that it has relative to the car's centre.
    arm_x, arm_y = _lever_arms(car)
    impulse_x = WHEEL_MASS * (car.wheel_vx - car.vx) + DT * force.x
    impulse_y = WHEEL_MASS * (car.wheel_vy - car.vy) + DT * force.y
    # The wheels' orbit is left out of the first term because the impulses' moments include it.
    angular_momentum = (INERTIA - WHEEL_ORBIT_INERTIA) * car.yaw_rate
    angular_momentum += _sum_over_wheels(arm_x * impulse_y - arm_y * impulse_x)
    # The motors that turn the two front wheels push back on the hull.
    angular_momentum += 2 * WHEEL_YAW_INERTIA * (car.steering_rate - steering_rate)
    vx = car.vx + _sum_over_wheels(impulse_x) / MASS
    vy = car.vy + _sum_over_wheels(impulse_y) / MASS
    yaw_rate = angular_momentum / INERTIA

    wheel_vx, wheel_vy = _clip_norm(vx - yaw_rate * arm_y, vy + yaw_rate * arm_x, TOP_SPEED)
    vx, vy = _clip_norm(vx, vy, TOP_SPEED)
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
        spin=spin - DT * force.traction * WHEEL_RADIUS / WHEEL_SPIN_INERTIA,
        phase=car.phase + DT * spin,
    )


def _lever_arms(car: Car) -> tuple[Array, Array]:
    """Find the x and y, each [4], from the centre of mass to the wheels, in the world's axes."""
    return rotate(car.angle, WHEEL_X, WHEEL_Y - CENTRE_Y)


def _sum_over_wheels(values: Array) -> Array:
    """Add four values one by one, which unlike a reduction fuses with the arithmetic around it."""
    return values[0] + values[1] + values[2] + values[3]


def _clip_norm(x: Array, y: Array, most: Array | float) -> tuple[Array, Array]:
    """Shorten the vectors (x, y) that are longer than `most`."""
    scale = most / jnp.maximum(jnp.sqrt(x * x + y * y), most)
    return x * scale, y * scale


def _power_and_brake(spin: Array, gas: Array, brake: Array) -> Array:
    """Compute the wheels' spin, [4], after the engine and the brakes have acted for a frame."""
    # The engine has constant power, so its torque falls as the wheel speeds up.
    push = (1 - FRONT) * gas * (DT * ENGINE_POWER / WHEEL_SPIN_INERTIA)
    spin += push / (jnp.abs(spin) + STALL_SPIN)
    slowing = BRAKE_RATE * jnp.maximum(brake, 0)
    # Gymnasium tests >=, but 0.9 as a float32 is just under the float64 that it is compared with.
    return jnp.where(brake > BRAKE_LOCK, 0, spin - jnp.clip(spin, -slowing, slowing))


def _tyre_forces(car: Car, spin: Array, on_road: Array) -> _TyreForces:
    """Compute each tyre's friction: linear in its slip velocity, within a friction circle.

    Traction and cornering share the circle, so a wheel that spins or locks also slides sideways.
    """
    wheels = wheel_poses(car)
    cos, sin = wheels.cos, wheels.sin
    slip_along = spin * WHEEL_RADIUS - (cos * car.wheel_vy - sin * car.wheel_vx)
    slip_across = -(cos * car.wheel_vx + sin * car.wheel_vy)
    grip = jnp.where(on_road, ROAD_GRIP, GRASS_GRIP)
    along, across = _clip_norm(TYRE_STIFFNESS * slip_along, TYRE_STIFFNESS * slip_across, grip)
    return _TyreForces(x=cos * across - sin * along, y=sin * across + cos * along, traction=along)


def _steer(angle: Array, target: Array) -> tuple[Array, Array]:
    """Run the steering motor towards `target` for a frame, and return the new angle and its rate.

    Box2D's joint stops only once it is past its lock, and is then pulled back to within the slop.
    """
    rate = jnp.clip(STEERING_GAIN * (target - angle), -STEERING_RATE, STEERING_RATE)
    locked = jnp.abs(angle) >= STEERING_LOCK
    rate = jnp.where(locked & (rate * angle > 0), 0, rate)
    furthest = jnp.where(locked, STEERING_LOCK + JOINT_SLOP, jnp.inf)
    return jnp.clip(angle + DT * rate, -furthest, furthest), rate
