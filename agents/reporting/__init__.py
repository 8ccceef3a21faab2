"""Reports, figures and exports that know no type of result. Not a public API."""
