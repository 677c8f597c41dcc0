"""The family of all other Gymnasium environments, of which only the spaces are known."""
