"""What new rows would teach, and what they would be worth."""
