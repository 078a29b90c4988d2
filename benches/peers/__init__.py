"""Times dfpredict beside the libraries that its users would otherwise call."""
