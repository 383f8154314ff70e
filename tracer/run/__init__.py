"""From a scenario to a trace: the model, its weights, its inputs and the run."""
