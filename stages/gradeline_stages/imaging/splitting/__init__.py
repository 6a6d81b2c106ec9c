"""Divide an image of several pieces into one image for each."""
