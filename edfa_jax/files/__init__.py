"""Opening users' files, and writing files safely."""
