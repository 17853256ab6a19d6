"""What codes and text assert about each finding."""
