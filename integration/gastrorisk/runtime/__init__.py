"""The settings, mapping and models that several commands load."""
