"""What the values of a landscape say about its cells."""
