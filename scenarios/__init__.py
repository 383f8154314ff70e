"""The shipped scenarios: YAML files, and the models and weights that they name."""
