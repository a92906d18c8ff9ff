"""Scoring models and comparing channels."""
