"""The LOTUS search on arrays: node models, split selection and pruning."""
