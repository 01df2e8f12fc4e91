"""Settings and spaces as plain data, to compare, hash and save; and the limits on their sizes."""
