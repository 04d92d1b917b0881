"""Generates the CustomResourceDefinition of GuardDefaults from the models."""
