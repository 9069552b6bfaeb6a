"""Links: elements in a row, compiled as one loop."""
