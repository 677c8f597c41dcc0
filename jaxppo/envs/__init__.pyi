from .families import build as build
from .families import make as make
