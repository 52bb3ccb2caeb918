"""What people ask for in comments. Red CI and delivery read it too, to see a `cancel`."""
