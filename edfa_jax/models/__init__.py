"""The gain models: one folder per architecture."""
