"""Each task's score, in percent, in total and per class. Never imports torch."""
