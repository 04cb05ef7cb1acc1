"""The HTML page of a run. It reads only the run folder, and never imports torch."""
