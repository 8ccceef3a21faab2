"""Plots, tables, TensorBoard events and pages, made from results. Not a public API."""
