"""The course: starter files, the check of a student's solution, and a class's results."""
