"""A simulated bench. It shares no gain equations with the learned models, so it can judge them."""
