"""The work behind the deliveries: its queue, and the workers that do it."""
