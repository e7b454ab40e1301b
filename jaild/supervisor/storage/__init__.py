"""The state directory: the index, the images and saved output."""
