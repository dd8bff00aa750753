"""The simulator's camera and car, in NumPy and OpenCV only."""
