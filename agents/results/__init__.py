"""What was measured, its statistics and its stored form. Not a public API."""
