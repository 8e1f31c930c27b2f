"""Calling any A2A agent over HTTP, in either version."""
