"""What authors write with, and how what they yield becomes events."""
