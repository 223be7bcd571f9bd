"""The pictures of a sweep, and the panels that a search's pictures share with them."""
