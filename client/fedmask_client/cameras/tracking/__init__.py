"""The parts of `Tracker`: motion, appearance, stillness, votes, crops, lines and linking."""
