"""Speed, memory and calibration, measured beside peers."""
