"""The recipes over the parts: fit, ask, evaluate, save and load."""
