"""The two loops, the compiler and every shortcut. Not a public API."""
