"""Adam that lowers each layer's rate to stay below its stability threshold."""
