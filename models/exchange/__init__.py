"""Moving examples between a model and directories: data sets to teach, and exported examples."""
