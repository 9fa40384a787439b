"""Tallying a classifier's rows inside the database that holds them."""
