"""Beliefs as files of plain data. Start at `store`."""
