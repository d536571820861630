"""Data files, model files and saved beliefs."""
