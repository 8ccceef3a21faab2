"""Plain functions as machine code, once that pays. Not a public API."""
