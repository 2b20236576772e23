"""Records the readings of a card that the tests hold the simulator and the time model to."""
