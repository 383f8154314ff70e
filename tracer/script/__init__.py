"""The front door for a user's own script or notebook: it runs unedited, and a few telling moments are recorded."""
