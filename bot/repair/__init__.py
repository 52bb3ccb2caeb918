"""The rounds, the executor, the guards and the proof."""
