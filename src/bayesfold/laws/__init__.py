"""One-dimensional distributions: closed form, tabulated, mixture, maximum."""
