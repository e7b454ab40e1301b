"""Fills the store of container images. Root only moves files; a `Workshop` does all that reads an image."""
