"""What a run shows to people: its lines of text, progress bar, trackers, tables and plots."""
