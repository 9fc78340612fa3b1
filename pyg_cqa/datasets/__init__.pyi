from .world import generate_world as generate_world
