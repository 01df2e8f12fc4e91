"""Adapters for the environments of other libraries. Each loads when its first id is made."""
