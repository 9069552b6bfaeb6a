"""What a link delivers, with its intervals, warnings and refusals."""
