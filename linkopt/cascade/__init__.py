"""Links, and the forward model that sends light through their elements in one compiled loop."""
