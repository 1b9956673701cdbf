"""What runs inside the recorded script's process. It needs only torch and NumPy, so any environment will do."""
