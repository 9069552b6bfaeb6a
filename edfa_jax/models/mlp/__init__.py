"""A Flax network that predicts the gain, inside the control loop: ours, or the user's own."""
