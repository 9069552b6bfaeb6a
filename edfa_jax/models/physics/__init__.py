"""The default architecture: a control loop with learned terms."""
