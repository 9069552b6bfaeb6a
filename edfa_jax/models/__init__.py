"""The gain models. Nothing here fits them: see `edfa_jax.fitting`."""
